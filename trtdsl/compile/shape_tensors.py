"""Symbolic sizes as TensorRT shape tensors, computed from the inputs' shapes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from trtdsl.compile.float_sizes import by_ratio_in_integers, scaled_in_integers
from trtdsl.graph.binding import is_named, named_part
from trtdsl.graph.conditions import Condition
from trtdsl.graph.op import ITensor, Lowering
from trtdsl.graph.size import Bounds, Call, Shape, Size, Symbolic, all_fixed, bounds


class ShapeTensors:
    def __init__(self, b: Lowering, ranges: Mapping[str, Bounds]) -> None:
        self._b, self._ranges = b, ranges
        self._sources: dict[str, tuple[Size, int]] = {}
        self._holders: dict[Size, tuple[ITensor, int]] = {}
        self._made: dict[Any, ITensor] = {}

    def add_input(self, x: ITensor, shape: Shape) -> None:
        for size in shape:
            if is_named(size):
                name, multiple = named_part(size)
                self._sources.setdefault(name, (size, multiple))
        self.add_result(x, shape)

    def add_result(self, x: ITensor, shape: Shape) -> None:
        """A size that a tensor has is read from it, so that TensorRT knows the two to be equal."""
        for axis, size in enumerate(shape):
            if not isinstance(size, int):
                self._holders.setdefault(size, (x, axis))

    def vector(self, sizes: Sequence[Size]) -> ITensor:
        if (key := tuple(sizes)) not in self._made:
            if all_fixed(sizes):
                self._made[key] = self._b.constant(sizes, self._b.carrier("int64"))
            elif len(sizes) == 1 and sizes[0] in self._holders:
                x, axis = self._holders[sizes[0]]
                shape = self._b.net.add_shape(x).get_output(0)
                self._made[key] = self._b.net.add_slice(shape, [axis], [1], [1]).get_output(0)
            elif len(sizes) == 1:
                self._made[key] = self._sum(sizes[0])
            else:
                parts = [self.vector([size]) for size in sizes]
                self._made[key] = self._b.net.add_concatenation(parts).get_output(0)
        return self._made[key]

    def enforce(self, condition: Condition, message: str) -> None:
        """Have the engine refuse sizes that break the condition, if its range has any."""
        low, high = bounds(condition.size, self._ranges)
        if condition not in self._made and (low < 0 or (condition.exact and high > 0)):
            operation, limit = ("EQUAL", 0) if condition.exact else ("GREATER", -1)
            holds = self._apply(operation, self.vector([condition.size]), self.vector([limit]))
            self._made[condition] = self._b.net.add_assertion(holds, message)

    def _sum(self, size: Any) -> ITensor:
        total = None
        for factors, coefficient in sorted(size.terms, key=lambda term: term[1] < 0):
            parts = []
            for factor in factors:
                # TensorRT-RTX takes 4 * (n // 4) for a subtraction, and may refuse it as negative.
                whole, multiple = self._sources.get(factor, (0, 0))
                is_whole = multiple and coefficient % multiple == 0
                parts.append(self.vector([whole]) if is_whole else self._factor(factor))
                coefficient //= multiple if is_whole else 1
            parts += [self.vector([abs(coefficient)])] if abs(coefficient) != 1 or not parts else []
            term = functools.reduce(functools.partial(self._apply, "PROD"), parts)
            if coefficient < 0:
                total = self._apply("SUB", self.vector([0]) if total is None else total, term)
            else:
                total = term if total is None else self._apply("SUM", total, term)
        return total

    def _factor(self, factor: str | Call) -> ITensor:
        if factor not in self._made:
            self._made[factor] = (
                self._named(factor) if isinstance(factor, str) else self._call(factor)
            )
        return self._made[factor]

    def _named(self, name: str) -> ITensor:
        size, multiple = self._sources[name]
        held = self.vector([size])
        return held if multiple == 1 else self._apply("FLOOR_DIV", held, self.vector([multiple]))

    def _call(self, call: Call) -> ITensor:
        if call.function == "scale" and isinstance(call.right, Symbolic):
            (((fraction,), _),) = call.right.terms
            assert isinstance(fraction, Call)
            return self.vector(
                [by_ratio_in_integers(call.left, int(fraction.left), fraction.right)]
            )
        if call.function == "scale":
            limits = bounds(call.left, self._ranges)
            return self.vector([scaled_in_integers(call.left, call.right, limits)])
        operation = "MAX" if call.function == "max" else "FLOOR_DIV"
        return self._apply(operation, self.vector([call.left]), self.vector([call.right]))

    def _apply(self, operation: str, x: ITensor, y: ITensor) -> ITensor:
        kind = getattr(self._b.trt.ElementWiseOperation, operation)
        return self._b.net.add_elementwise(x, y, kind).get_output(0)
