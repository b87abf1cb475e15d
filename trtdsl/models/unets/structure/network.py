"""The forward of a UNet whose wiring has been read."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from trtdsl import ops
from trtdsl.errors import TrtDslError
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import candidates, reading, saved
from trtdsl.models.unets.structure import sizes
from trtdsl.models.unets.structure.branches import Gate
from trtdsl.models.unets.structure.inventory import Conv, closeness, likeness
from trtdsl.models.unets.structure.levels import Level, Wiring
from trtdsl.models.unets.structure.options import EXTRA_LEVELS, Options
from trtdsl.models.unets.structure.units import Units
from trtdsl.network import Network
from trtdsl.ops.arguments import Ints, per_axis

_FINALS = {
    "identity": lambda x: x,
    "softmax": lambda x: ops.softmax(x, 1),
    "log_softmax": lambda x: ops.log_softmax(x, 1),
}
_SIDE_RESIZES = ["linear", "linear_aligned", "nearest"]


class UNet:
    def __init__(self, wiring: Wiring, skip_order: str | None, units: Units, options: Options):
        self.wiring, self.skip_order, self.units, self.options = wiring, skip_order, units, options
        self.rank = len(wiring.chain.convs[0].kernel)
        self.levels = _with_extra_levels(wiring.levels, options)
        self.strides = self._strides()
        self.odd_sizes = self._odd_sizes()
        self.gates = list(wiring.chain.branches.gates)

    def network(self) -> Network:
        net, units, wiring = Network(), self.units, self.wiring
        image = x = net.input("image", reading.trial_shape() or self._input_shape())
        skips = []
        stride: Ints = 1
        for level, steps in zip(self.levels, self.strides, strict=True):
            y = units.block(x, level.encoder, stride)
            skips.append(y if wiring.skip_from == "block" else x)
            x, stride = self.down(y, level, steps), steps if wiring.down == "stride" else 1
        x = units.block(x, wiring.bottom, stride)
        units.is_decoding = True
        maps = [x]
        for level, steps, skip in reversed(
            list(zip(self.levels, self.strides, skips, strict=True))
        ):
            x, skip = self.up(below := x, level, steps, skip)
            if level.join:
                x = self.joined(x, self.gated(skip, x, below, level, steps), level.join, level)
            maps.append(x := units.block(x, level.decoder))
        if wiring.head and wiring.head[0].inputs != x.shape[1]:
            x = self.joined(x, image, "cat", self.levels[0])
        for conv in wiring.head:
            x = units.unit(x, conv)
        for name, y in self.outputs(x, maps[:-1], image).items():
            net.output(name, y)
        if x.shape[1] != image.shape[1]:  # or else it may be a denoiser
            net.metadata["task"] = "semantic"
        return net

    def down(self, x: Tensor, level: Level, steps: tuple[int, ...]) -> Tensor:
        if level.down:
            return self.units.unit(x, level.down, steps)
        if self.wiring.down == "stride":
            return x
        with scope(_name(level.encoder)):
            return sizes.pooled(x, self.options.choose("pooling", sizes.POOLINGS, rank=1.5), steps)

    def up(
        self, x: Tensor, level: Level, steps: tuple[int, ...], skip: Tensor
    ) -> tuple[Tensor, Tensor]:
        kind, units, name = self.wiring.up, self.units, _name(level.up or level.decoder)
        is_exact = self.odd_sizes == "to_skip"
        if kind == "transposed":
            x = units.unit(x, level.up[0], steps, size=skip.shape[2:] if is_exact else None)
            x = units.block(x, level.up[1:])
        else:
            x = units.unit(x, level.up[0]) if kind == "conv_resize" else x
            size: dict[str, Any] = {"size": skip.shape[2:]} if is_exact else {"scale_factor": steps}
            with scope(name):
                x = ops.interpolate(x, **size, **self.resizing)
            x = units.unit(x, level.up[0]) if kind == "resize_conv" else x
        with scope(name):
            if self.odd_sizes == candidates.REFUSED and units.padding == "none":
                return x, sizes.cropped_evenly(skip, x.shape[2:]) if level.join else skip
            return sizes.fitted(x, skip, self.odd_sizes) if level.join else (x, skip)

    @functools.cached_property
    def resizing(self) -> dict[str, Any]:
        modes = ["nearest", saved.linear_mode(self.rank), *["bicubic"] * (self.rank == 2)]
        mode = self.options.choose("resize_mode", [*modes, "nearest-exact"], is_free=True)
        ways = [(modes[0], None), (modes[1], False), (modes[1], True)]
        for (other, is_aligned), fit in itertools.product(ways, ("pad", "to_skip")):
            patch = {"resize_mode": other, "align_corners": is_aligned, "odd_sizes": fit}
            reading.offer_together(patch, 2)
        if mode not in modes[1:]:
            return {"mode": mode}
        return {"mode": mode, "align_corners": self.options.choose("align_corners", [False, True])}

    def joined(self, x: Tensor, skip: Tensor, how: str, level: Level) -> Tensor:
        with scope(_name(level.decoder or level.up)):
            if how == "add":
                return x + skip
            return ops.cat([skip, x] if self.skip_order == "skip_first" else [x, skip], dim=1)

    def gated(
        self, skip: Tensor, up: Tensor, below: Tensor, level: Level, steps: tuple[int, ...]
    ) -> Tensor:
        if not self.gates:
            return skip
        source = self.options.choose("gate_from", self._gate_sources())
        signal, units = up if source == "up" else below, self.units
        widths = sorted([int(signal.shape[1]), int(skip.shape[1])])
        fitting = [g for g in self.gates if sorted([g.first.inputs, g.second.inputs]) == widths]
        if not fitting:
            return skip
        near = _name(level.decoder or level.up)
        gate = max(fitting, key=lambda g: (closeness(g.score.name, near)[0], _kinship(g, level)))
        self.gates.remove(gate)
        pair = [gate.first, gate.second]
        is_swapped = gate.first.inputs != signal.shape[1]
        if gate.first.inputs == gate.second.inputs:
            is_swapped = self.options.fork("gate_order") != "up_first"
        on_signal, on_skip = pair[::-1] if is_swapped else pair
        a = units.unit(signal, on_signal)
        b = units.unit(skip, on_skip, steps if source == "below_strided" else 1)
        with scope(gate.score.name):
            hidden = ops.relu((a if source == "up" else self.beside(a, b)) + b)
            weight = ops.sigmoid(units.unit(hidden, gate.score))
            skip = skip * (self.beside(weight, skip) if source == "below_strided" else weight)
        return units.unit(skip, gate.after) if gate.after else skip

    def beside(self, x: Tensor, like: Tensor) -> Tensor:
        """A map off the main path, at the size of another."""
        return sizes.resized(x, like.shape[2:], self.options.choose("side_resize", _SIDE_RESIZES))

    def outputs(self, x: Tensor, maps: list[Tensor], image: Tensor) -> dict[str, Tensor]:
        """`maps` are the bottleneck's and the decoder's, from the coarsest."""
        heads, options, sides = list(self.wiring.chain.side_heads), self.options, []
        uses = ["unused", "last", "first", "resized_last", "resized_first", "added"]
        use = options.choose("side_heads", uses, rank=0) if heads else "unused"
        if use == "unused":
            saved.ignore(*(self.units.w / head.name for head in heads))
        for y in reversed(maps if use != "unused" else []):
            if fitting := [head for head in heads if head.inputs == y.shape[1]]:
                heads.remove(
                    head := max(fitting, key=lambda c: closeness(c.name, _last(self.wiring)))
                )
                sides.append(self.units.unit(y, head))
        with scope(_last(self.wiring)):
            if use == "added" and sides:
                total = sides.pop()
                for y in [*reversed(sides), x]:
                    total = y + self.beside(total, y)
                x, sides = total, []
            sides = [self.beside(y, x) if use.startswith("resized") else y for y in sides]
            if x.shape[1] == image.shape[1] and self.units.padding != "none":
                how = options.choose("add_input", ["none", "sum", "difference"], is_needed=False)
                x = x if how == "none" else image + x if how == "sum" else image - x
            final = options.choose("final_activation", candidates.FINALS, rank=0, is_free=True)
            finish = _FINALS.get(final) if isinstance(final, str) else None
            finish = finish or saved.named_activation(final)
            name = "logits" if final == "identity" else "scores"
            named = [(name + f"_{i}" * bool(i), finish(y)) for i, y in enumerate([x, *sides])]
        return dict(named[::-1] if use.endswith("first") else named)

    def _gate_sources(self) -> list[str]:
        is_even = any(conv.is_even for gate in self.gates for conv in gate.convs)
        return ["below_strided"] if is_even else ["up", "below", "below_strided"]

    def _strides(self) -> list[tuple[int, ...]]:
        """A transposed convolution's kernel shows the axes that a level leaves alone."""
        count, is_transposed = len(self.levels), self.wiring.up == "transposed"
        kernels = [
            level.up[0].kernel if is_transposed else (2,) * self.rank for level in self.levels
        ]
        usual = tuple(tuple(min(size, 2) for size in kernel) for kernel in kernels)
        others: list[Any] = [tuple(kernels)]
        if self.rank == 1:
            others += [((step,),) * count for step in (4, 3, 5)]
        if self.rank == 3 and not is_transposed:
            for flat in ((1, 2, 2), (2, 2, 1)):
                others += [(flat,) * n + ((2, 2, 2),) * (count - n) for n in (count, 1)]
        found = list(dict.fromkeys([usual, *others]))
        strides = self.options.choose("strides", found, rank=3, is_needed=False, is_free=True)
        if not isinstance(strides, tuple) or len(strides) != count:
            raise TrtDslError(f"This UNet has {count} steps down. Give as many strides.")
        return [per_axis(steps, self.rank) for steps in strides]

    def _odd_sizes(self) -> str:
        kinds = [*sizes.PADS[:1], "to_skip", *sizes.RESIZES, "crop", *sizes.CROPS, *sizes.PADS[1:]]
        if self.units.padding == "none":
            kinds.sort(key=lambda kind: kind not in sizes.CROPS)
        return str(self.options.choose("odd_sizes", [*kinds, candidates.REFUSED], rank=1))

    def _input_shape(self) -> tuple[int | str, ...]:
        is_free = self.odd_sizes != candidates.REFUSED or self.units.padding == "none"
        multiples = [
            1 if is_free else math.prod(steps) for steps in zip(*self.strides, strict=True)
        ]
        sides = [f"{n}*{name}" for n, name in zip(multiples, "dhw"[-self.rank :], strict=True)]
        return ("n", self.wiring.chain.convs[0].inputs, *sides)


def _with_extra_levels(levels: Sequence[Level], options: Options) -> list[Level]:
    """A model may run the blocks of one level several times over, which no tensor shows."""
    levels = list(levels)

    def ends(convs: Sequence[Conv | None]) -> bool:
        kept = [conv for conv in convs if conv]
        return bool(kept) and kept[0].inputs == kept[-1].outputs

    downs = [i for i, level in enumerate(levels) if i and ends([*level.encoder, level.down])]
    ups = [i for i, level in enumerate(levels) if i and level.decoder]
    ups = [i for i in ups if _output(levels[i - 1].up) == _output(levels[i].up)]
    if not (downs and ups):
        return levels
    for _ in range(options.choose("extra_levels", EXTRA_LEVELS, rank=3, is_needed=False)):
        down, up = levels[downs[-1]], ups[0]
        encoders = [(level.encoder, level.down) for level in levels]
        encoders.insert(downs[-1], (down.encoder, down.down))
        levels.insert(up, dataclasses.replace(levels[up], up=levels[up - 1].up))
        levels = [
            dataclasses.replace(level, encoder=encoder, down=own)
            for level, (encoder, own) in zip(levels, encoders, strict=True)
        ]
    return levels


def _output(up: Sequence[Conv]) -> int | None:
    return up[-1].outputs if up else None


def _kinship(gate: Gate, level: Level) -> int:
    return max((likeness(gate.score.name, c.name) for c in (*level.up, *level.decoder)), default=0)


def _name(convs: Sequence[Conv]) -> str:
    """The module that holds the first of them, for the layers that have no weights."""
    return convs[0].name.rpartition(".")[0] if convs else ""


def _last(wiring: Wiring) -> str:
    return wiring.chain.convs[-1].name
