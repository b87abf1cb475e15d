"""Dispatcher: an engine's programs, and the choice among them at each call."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from trtdsl.compile.origin import Origin
from trtdsl.errors import TrtDslError, warn
from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes, show_shapes
from trtdsl.runtime.cuda import OutOfMemoryError, has_gpu
from trtdsl.runtime.executor import Executor
from trtdsl.runtime.pool import ClosedError
from trtdsl.specializer.manager import Manager
from trtdsl.specializer.table import MAX_PROGRAMS, Slot, State

T = TypeVar("T")


@dataclass(frozen=True)
class ProgramInfo:
    """One of an Engine's programs, at the time of asking.

    `shapes` has one for each input, or is None for the dynamic plan. `state` is "queued",
    "building", "ready", "stored" (not on the GPU) or "failed", and `note` says why.
    """

    shapes: InputShapes | None
    state: State
    calls: int
    rewrites: tuple[str, ...]
    note: str


def is_wanted(specialize: bool | None) -> bool | None:
    """The argument, or else what the environment says. None if neither says anything."""
    if specialize is not None:
        return bool(specialize)
    if (text := os.environ.get("TRTDSL_SPECIALIZE", "")) not in ("", "0", "1"):
        raise TrtDslError(f"TRTDSL_SPECIALIZE is {text!r}. Set it to 0 or 1, or unset it.")
    return text == "1" if text else None


class Dispatcher:
    def __init__(
        self,
        main: Executor,
        origin: Origin | None = None,
        specialize: bool | None = None,
        stored: Mapping[InputShapes, Program] | None = None,
    ) -> None:
        """`main` takes every shape. `origin` is None where the network isn't at hand."""
        self.main, self.origin, self.specialize = main, origin, specialize
        self.manager: Manager | None = None
        self.budget: int | None = None
        self._main_slot = Slot((), "ready", main.program, main)
        self._last = threading.local()
        if origin and not main.program.shapes:
            wanted = is_wanted(specialize)
            automatic = main.program.is_jit if wanted is None else wanted
            automatic = automatic and main.program.has_dynamic_plan
            self.manager = Manager(main, origin, automatic, stored or {})
            self._close_manager = weakref.finalize(self, self.manager.close)

    def run(self, shapes: InputShapes, work: Callable[[Executor], T]) -> T:
        if (manager := self.manager) is None:
            result, slot = work(self.main), self._main_slot
            slot.calls += 1
        else:
            self._tell()
            if not self.main.is_loaded and self.executor_for(shapes) is self.main:
                manager.load_if_at_hand(shapes)
            result, slot = self._run_best(manager, shapes, work)
            manager.have_run(shapes, slot)
        self._last.slot = slot
        return result

    def executor_for(self, shapes: InputShapes) -> Executor:
        return self._best(shapes)[1]

    def ask_for(self, wanted: Sequence[InputShapes], wait: bool) -> None:
        if len(set(wanted)) > MAX_PROGRAMS:
            raise TrtDslError(f"An engine runs {MAX_PROGRAMS} fixed shapes at most. Ask for fewer.")
        if (manager := self.manager) is None:
            if wanted and not self.main.program.shapes:
                raise TrtDslError(
                    "This engine doesn't have its network, so it can't build another plan. Build "
                    "it from the network, with no ops.raw, or load it from a .trtdsl bundle."
                )
            return
        if self.origin:
            for shapes in wanted:
                self.origin.fixed(shapes)  # which raises at once if the network can't take them
        slots = manager.ask_for(dict.fromkeys(wanted))
        if not wait:
            return
        manager.wait(slots or manager.slots())
        for slot in slots:
            if slot.state != "ready" and (has_gpu() or slot.state != "stored"):
                manager.withdraw_notice(slot)
                raise TrtDslError(
                    f"The shape {show_shapes(slot.shapes)} has no plan of its own, so the dynamic "
                    f"plan goes on answering. {slot.note}"
                )
        self._tell()

    def set_budget(self, budget: int | None) -> None:
        self.budget = budget
        if self.manager:
            self.manager.set_budget(budget)

    def fixed_programs(self) -> dict[InputShapes, Program]:
        slots = self.manager.slots() if self.manager else []
        return {slot.shapes: slot.program for slot in slots if slot.program}

    def programs(self) -> tuple[ProgramInfo, ...]:
        return tuple(map(_info, [self._main_slot, *(self.manager.slots() if self.manager else ())]))

    def last_program(self) -> ProgramInfo | None:
        return _info(self._last.slot) if hasattr(self._last, "slot") else None

    def close(self) -> None:
        if self.manager:
            self._close_manager()
        self.main.close()
        self._tell()

    def _best(self, shapes: InputShapes) -> tuple[Slot, Executor]:
        slot = self.manager.table.slots.get(shapes) if self.manager else None
        executor = slot.executor if slot else None
        return (slot, executor) if slot and executor else (self._main_slot, self.main)

    def _run_best(
        self, manager: Manager, shapes: InputShapes, work: Callable[[Executor], T]
    ) -> tuple[T, Slot]:
        slot, executor = self._best(shapes)
        try:
            return work(executor), slot
        except OutOfMemoryError:
            manager.free_memory()
            return work(self.main), self._main_slot
        except TrtDslError as error:
            if executor is self.main:
                raise
            result = work(self.main)  # which raises too if the fault is the caller's
            if not isinstance(error, ClosedError):  # else it was evicted just now
                manager.give_up(slot, error)
            return result, self._main_slot

    def _tell(self) -> None:
        while self.manager and self.manager.notices:
            with suppress(IndexError):  # another thread has taken it
                warn(self.manager.notices.popleft())


def _info(slot: Slot) -> ProgramInfo:
    shapes = slot.shapes or (slot.program.shapes if slot.program else ())
    rewrites = tuple(slot.program.description.rewrites) if slot.program else ()
    return ProgramInfo(shapes or None, slot.state, slot.calls, rewrites, slot.note)
