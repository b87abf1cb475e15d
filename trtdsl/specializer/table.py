"""Which shapes recur, and which of them there is room for. It does nothing but keep the books."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from trtdsl.program.program import Program
from trtdsl.program.shapes import InputShapes
from trtdsl.runtime.executor import Executor
from trtdsl.runtime.kernel_cache import KernelCache

State: TypeAlias = Literal["queued", "building", "ready", "stored", "failed"]

RECURS_FROM = 3
MAX_PROGRAMS = 16
"""Of fixed shapes: on the GPU, and as many again that are stored on the host."""
_LEAD = 48
"""In calls. It keeps shapes that are all used a little from displacing each other by chance."""
_HALF_LIFE = 1024
"""After this many calls, earlier ones count for half."""


@dataclass(eq=False)
class Slot:
    shapes: InputShapes
    state: State
    program: Program | None = None
    executor: Executor | None = None
    kernels: Sequence[KernelCache] = ()
    """Kept through evictions, as TensorRT-RTX leaks each time it reads them."""
    is_asked_for: bool = False
    calls: int = 0
    note: str = ""

    @property
    def is_pending(self) -> bool:
        return self.state in ("queued", "building")


class Table:
    def __init__(self, usual_size: int) -> None:
        """`usual_size` is what a plan that isn't built yet is taken to need."""
        self.slots: dict[InputShapes, Slot] = {}
        self._usual_size = usual_size
        self._uses: dict[InputShapes, int] = {}
        self._calls = 0

    def count(self, shapes: InputShapes) -> int:
        """Count a call. Returns how many there have lately been with these shapes."""
        self._calls += 1
        if self._calls % _HALF_LIFE == 0:
            self._uses = {key: uses // 2 for key, uses in self._uses.items() if uses > 1}
        uses = self._uses[shapes] = self._uses.get(shapes, 0) + 1
        return uses

    def uses(self, slot: Slot) -> int:
        return self._uses.get(slot.shapes, 0)

    def having(self, *states: State) -> list[Slot]:
        """The least used first."""
        found = [slot for slot in self.slots.values() if slot.state in states]
        return sorted(found, key=self.uses)

    def evictable(self) -> list[Slot]:
        return [s for s in self.having("ready") if s.executor and not s.executor.is_captured]

    def room_for(self, new: Slot | None, budget: int) -> list[Slot] | None:
        """The programs that would have to leave the GPU. None if `new` doesn't deserve that.

        One gives way only to a shape that is used far more, so that two don't keep swapping.
        A shape that is to be queued counts those before it in the queue.
        """
        states: list[State] = ["ready"]
        states += ["queued", "building"] if new and not new.is_pending else []
        staying = self.having(*states) + ([new] if new else [])
        leaving: list[Slot] = []
        candidates = self.evictable()
        while len(staying) > MAX_PROGRAMS or sum(map(self._size, staying)) > budget:
            if not candidates or not self._outranks(new, candidates[0]):
                return None if new else leaving
            leaving.append(candidates.pop(0))
            staying.remove(leaving[-1])
        return leaving

    def trim(self) -> None:
        for slot in self.having("stored")[:-MAX_PROGRAMS]:
            del self.slots[slot.shapes]

    def _outranks(self, new: Slot | None, old: Slot) -> bool:
        return not new or new.is_asked_for or self.uses(new) >= 2 * self.uses(old) + _LEAD

    def _size(self, slot: Slot) -> int:
        return len(slot.program.plan) if slot.program else self._usual_size
