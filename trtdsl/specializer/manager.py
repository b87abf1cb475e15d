"""The life of an engine's programs of fixed shapes: queued, built, loaded, and evicted."""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from trtdsl.compile.origin import Origin
from trtdsl.errors import TrtDslError
from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes, show_shapes
from trtdsl.runtime.cuda import OutOfMemoryError, find_gpu, gpu_name, has_gpu
from trtdsl.runtime.executor import Executor
from trtdsl.runtime.pool import ClosedError
from trtdsl.specializer.table import RECURS_FROM, Slot, Table
from trtdsl.specializer.worker import CancelledError, Worker

_SHARE_OF_THE_GPU = 0.1
_PAUSE = 30.0
"""Seconds until the next try after running out of memory. It doubles each time."""
_MAX_FAILURES = 4
_NO_MEMORY = "The GPU ran out of memory."
_NO_ROOM = "The memory budget has no room for it."
_CLOSED = "The engine has been closed."
_MANAGERS: weakref.WeakSet[Manager] = weakref.WeakSet()


class Manager:
    """A thread of its own does all that is slow, and runs only while something is queued."""

    def __init__(
        self,
        dynamic: Executor,
        origin: Origin,
        automatic: bool,
        stored: Mapping[InputShapes, Program],
    ) -> None:
        self.origin, self.automatic = origin, automatic
        self.budget: int | None = None
        self.table = Table(len(dynamic.program.plan))
        self.notices: deque[str] = deque()
        """For the user, who is warned on a thread of their own."""
        self._dynamic = dynamic
        self._pause, self._paused_until = _PAUSE, 0.0
        self._closed = False
        for shapes, program in stored.items():
            self.table.slots[shapes] = Slot(shapes, "stored", program)
        self.start_afresh()
        _MANAGERS.add(self)

    def start_afresh(self) -> None:
        """Also in a forked process, which has the locks but not the threads that may hold them."""
        self._changed = threading.Condition()
        self._loading, self._freeing = threading.Lock(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._worker = Worker()
        for slot in self.table.having("queued", "building"):
            slot.state = "stored"

    def slots(self) -> list[Slot]:
        with self._changed:
            return list(self.table.slots.values())

    def have_run(self, shapes: InputShapes, ran: Slot) -> None:
        """Count a call, and queue its shapes if that makes them due."""
        with self._changed:
            ran.calls += 1
            uses, slot = self.table.count(shapes), self.table.slots.get(shapes)
            if slot is None and self.automatic and uses >= RECURS_FROM:
                slot = Slot(shapes, "stored")
            if slot is None or slot.state != "stored" or time.monotonic() < self._paused_until:
                return
            if self.table.room_for(slot, self._budget()) is not None:
                self._queue(slot)

    def ask_for(self, wanted: Collection[InputShapes]) -> list[Slot]:
        with self._changed:
            if self._closed and wanted:
                raise ClosedError
            slots = [self.table.slots.get(each) or Slot(each, "stored") for each in wanted]
            for slot in slots:
                slot.is_asked_for = slot.state != "ready"
                if slot.state in ("stored", "failed"):
                    self._queue(slot)
            return slots

    def wait(self, slots: Sequence[Slot]) -> None:
        with self._changed:
            while any(slot.is_pending for slot in slots) and not self._closed:
                self._changed.wait(0.2)  # on Windows, Ctrl-C gets through only between waits

    def load_if_at_hand(self, shapes: InputShapes) -> None:
        """On the caller's thread: that is sooner done than loading the dynamic plan."""
        with self._loading:
            slot = self.table.slots.get(shapes) or Slot(shapes, "stored")
            is_allowed = slot.state == "stored" and (slot.program or self.automatic)
            if not is_allowed or not has_gpu() or not (program := self._at_hand(slot)):
                return
            with self._changed:
                if self.table.slots.setdefault(shapes, slot) is not slot or slot.state != "stored":
                    return
                slot.state = "building"
            try:
                self._load(slot, program)
            except TrtDslError as error:
                self.give_up(slot, error)

    def set_budget(self, budget: int | None) -> None:
        with self._changed:
            self.budget = budget
            leaving = self.table.room_for(None, self._budget()) if self.table.evictable() else []
            executors = self._evict(leaving or [], _NO_ROOM)
        _close_all(executors)

    def free_memory(self) -> None:
        """When it returns, all that specialising takes on the GPU has been given back."""
        with self._freeing:
            with self._changed:
                leaving, worker = self.table.evictable(), self._worker
                if leaving or self.table.having("building"):
                    self._back_off()
                executors = self._evict(leaving, _NO_MEMORY)
            worker.cancel()
            _close_all(executors)

    def give_up(self, slot: Slot, error: Exception) -> None:
        with self._changed:
            executors = self._evict([slot], str(error))
            if self._closed:
                slot.note = _CLOSED
            elif isinstance(error, OutOfMemoryError | CancelledError):
                slot.note = _NO_MEMORY
                self._back_off()
            else:
                slot.state, slot.program = "failed", None
                self.notices.append(_notice(slot))
                if self.automatic and len(self.table.having("failed")) >= _MAX_FAILURES:
                    self.automatic = False
                    self.notices.append(f"After {_MAX_FAILURES} failures, no more are tried.")
            self._changed.notify_all()
        _close_all(executors)

    def withdraw_notice(self, slot: Slot) -> None:
        """For a failure that the user gets an error for."""
        with suppress(ValueError):
            self.notices.remove(_notice(slot))

    def close(self) -> None:
        """Stop the build that is under way. The dynamic program's pool frees what is loaded."""
        if self._thread is threading.current_thread():  # the collector, in the midst of its work
            threading.Thread(target=self.close).start()
            return
        with self._changed:
            self._closed = True
            thread, worker = self._thread, self._worker
            self._evict(self.table.having("queued"), _CLOSED)
        worker.cancel()
        if thread:
            thread.join()

    def _queue(self, slot: Slot) -> None:
        if self._closed:
            return
        self.table.slots[slot.shapes] = slot
        slot.state, slot.note = "queued", ""
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="trtdsl", daemon=True)
            self._thread.start()

    def _serve(self) -> None:
        while slot := self._next():
            try:
                program = self._at_hand(slot)
                if program is None:
                    unchecked = slot.program if slot.program and not slot.program.gpu else None
                    program, remarks = self._worker.build(
                        self.origin, slot.shapes, self._dynamic.program, unchecked
                    )
                    self.notices.extend(remarks)
                self._load(slot, program)
            except Exception as error:  # whatever went wrong costs only the speed
                self.give_up(slot, error)

    def _next(self) -> Slot | None:
        """What needs no build goes first, then what the user asked for, then the most used."""
        with self._changed:
            if self._closed or not (queued := self.table.having("queued")):
                self._thread = None
                return None
            slot = max(queued, key=lambda s: (bool(s.program), s.is_asked_for, self.table.uses(s)))
            slot.state, self._worker = "building", Worker()
            return slot

    def _at_hand(self, slot: Slot) -> Program | None:
        """A program that has been checked on this kind of GPU: the slot's own, or the cache's."""
        gpu = gpu_name(self._dynamic.device)
        if slot.program and slot.program.gpu == gpu:
            return slot.program
        entry = self.origin.cache_entry(slot.shapes)
        plan = entry.read() if entry else None
        return Program.of(plan, gpu) if plan else None

    def _load(self, slot: Slot, program: Program) -> None:
        with self._changed:
            slot.program = program
            leaving = self.table.room_for(slot, self._budget()) if has_gpu() else None
            if leaving is None or self._closed:
                why = _NO_ROOM if has_gpu() else "There is no GPU."
                self._evict([slot], why)
                return
            executors = self._evict(leaving, "It made room for another.")
        _close_all(executors)
        executor = Executor(program, self._dynamic.device, self._dynamic.pool)
        try:
            executor.warm_up(slot.shapes)
            slot.kernels = executor.plan.caches
        except BaseException:
            executor.close()
            with self._changed:
                self._evict([slot], "")
            raise
        with self._changed:
            slot.state, slot.executor, slot.is_asked_for, slot.note = "ready", executor, False, ""
            self._changed.notify_all()
        self.set_budget(self.budget)  # which may have been lowered meanwhile

    def _evict(self, slots: Sequence[Slot], why: str) -> list[Executor]:
        """Returns their executors, to be closed once the lock is free."""
        executors = [slot.executor for slot in slots if slot.executor]
        for slot in slots:
            slot.state, slot.executor, slot.is_asked_for, slot.note = "stored", None, False, why
        self.table.trim()
        self._changed.notify_all()
        return executors

    def _back_off(self) -> None:
        if self._closed or time.monotonic() < self._paused_until:
            return
        self._evict(self.table.having("queued"), _NO_MEMORY)
        self.notices.append(
            "The GPU has no memory to spare for plans of fixed shapes, so the slower dynamic plan "
            f"answers. The next try is in {self._pause:.0f} s."
        )
        self._paused_until, self._pause = time.monotonic() + self._pause, 2 * self._pause

    def _budget(self) -> int:
        if self.budget is not None:
            return self.budget
        if not has_gpu():
            return sys.maxsize
        return int(find_gpu(self._dynamic.device).memory * _SHARE_OF_THE_GPU)


def _notice(slot: Slot) -> str:
    return (
        f"The plan for {show_shapes(slot.shapes)} is not used, so the slower dynamic plan goes on "
        f"answering. {slot.note}"
    )


def _close_all(executors: Iterable[Executor]) -> None:
    for executor in executors:
        executor.close()


def _after_fork() -> None:
    Worker.forget_others()
    for manager in _MANAGERS:
        manager.start_afresh()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
