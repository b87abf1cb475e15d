"""A convolution with its norm and activation, and blocks of those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from trtdsl import layers, ops
from trtdsl.errors import TrtDslError
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.models import candidates, saved
from trtdsl.models.unets.structure.inventory import (
    Conv,
    Inventory,
    closeness,
    role_of,
    shared_modules,
)
from trtdsl.models.unets.structure.levels import Wiring
from trtdsl.models.unets.structure.norms import Pairing, pairings
from trtdsl.models.unets.structure.options import Options
from trtdsl.models.unets.structure.sizes import cropped
from trtdsl.ops.arguments import per_axis
from trtdsl.weights import Weights

_ORDERS = {False: ["CNA", "CAN", "ACN"], True: ["NAC", "NCA"]}
"""By whether the norm comes before the convolution."""
_PADDINGS = ["zeros", "reflect", "replicate", "circular", "none"]
_GROUP_SIZES = ["C/2", "C/4", "C/8", "C/16", "C/32"]
_STEPS = ("stem", "down", "up")
"""The roles that may go without an activation."""
_RESIDUALS = ["before_activation", "after_activation", "linear", "between_activations"]


class Units:
    """A convolution's role is "block", "stem", "down", "up", "shortcut", "gate" or "head"."""

    def __init__(
        self, w: Weights, found: Inventory, wiring: Wiring, options: Options, memo: dict[Any, Any]
    ) -> None:
        self.w, self.found, self.wiring, self.options = w, found, wiring, options
        self.roles = _roles(wiring)
        self.is_decoding = False
        if (key := tuple(self.roles)) not in memo:
            main = [conv for conv in key if self.roles[conv] not in ("gate", "shortcut")]
            memo[key] = (
                {before: pairings(found, found.norms, key, before) for before in _ORDERS},
                next(iter(pairings(found, found.prelus, main, False).values())).layers,
            )
        self.prelus = {name: prelu for (name, _), prelu in memo[key][1].items()}
        self.order, self.norms = self._norms(memo[key][0])
        names = {conv.name for conv, role in self.roles.items() if role == "block"}
        is_bare = not any(name in names for name, _ in self.norms)
        self.adds_norms = is_bare and options.fork("norm", rank=0) != "none"
        self.padding = options.choose("padding_mode", _PADDINGS, rank=1)

    def _norms(self, ways: dict[bool, dict[Any, Pairing]]) -> tuple[str, Any]:
        shortcuts = {conv.name for conv, role in self.roles.items() if role in ("shortcut", "gate")}

        def misfits(before: bool) -> int:
            best = next(iter(ways[before].values()))
            spared = sum(before and not side and name in shortcuts for name, side in best.layers)
            return 2 * (best.misfits - spared) + (not best.is_evident)

        orders = [order for side in sorted(_ORDERS, key=misfits) for order in _ORDERS[side]]
        order = self.options.choose("layer_order", orders, rank=0.5)
        found = ways[order in _ORDERS[True]]
        distinct = {frozenset(each.layers.items()): key for key, each in reversed(found.items())}
        keys = [key for key in found if key in distinct.values()]
        best, *rest = (found[key] for key in keys)
        is_open = not best.is_evident or any(
            other.is_evident and other.misfits == best.misfits for other in rest
        )
        rank = 1 if is_open else 4
        choice = self.options.choose("norm_order", keys, rank=rank, is_needed=is_open, also=found)
        if is_open and self.found.is_sorted:
            self.options.offer_with_other_orders("norm_order", list(found))
        return order, found[choice].layers

    def present(self, *roles: str, has_norm: bool | None = None) -> list[str]:
        kept = {r for conv, r in self.roles.items() if has_norm in (None, self.has_norm(conv))}
        return [role for role in roles if role in kept]

    def has_norm(self, conv: Conv) -> bool:
        return any((conv.name, side) in self.norms for side in (False, True))

    def block(self, x: Tensor, convs: Sequence[Conv], stride: Any = 1) -> Tensor:
        """Residual spans are counted from its end, so that a first convolution may stay outside."""
        if not convs:
            return x
        shortcuts = self.wiring.chain.branches.shortcuts
        kinds = _RESIDUALS if shortcuts else ["none", *_RESIDUALS]
        kind = self.options.choose("residual", kinds, rank=0.5 if shortcuts else 1.5)
        spans = ["block", 2, 1, 3]
        span = 1 if kind == "none" else self.options.choose("residual_span", spans, is_needed=False)
        starts = {0, *range(len(convs) - span, 0, -span)} if span != "block" else {0}
        if span == "block":
            starts |= {index for index, conv in enumerate(convs) if conv.name in shortcuts}
            starts |= _starts_of_modules(convs)
            if not shortcuts and len(convs) > 1 and convs[0].inputs != convs[0].outputs:
                starts.add(1)
        ordered = sorted(starts)
        for start, end in zip(ordered, [*ordered[1:], len(convs)], strict=True):
            length = len(convs) - ordered[-1] if span == "block" else span
            is_whole = end - start >= length or convs[start].name in shortcuts
            x = self._span(x, convs[start:end], kind if is_whole else "none", stride)
            stride = 1
        return x

    def _span(self, x: Tensor, convs: Sequence[Conv], kind: str, stride: Any) -> Tensor:
        shortcuts = self.wiring.chain.branches.shortcuts
        shortcut = next((shortcuts[conv.name] for conv in convs if conv.name in shortcuts), None)
        keeps_shape = convs[0].inputs == convs[-1].outputs and stride == 1
        kind = kind if shortcut or keeps_shape else "none"
        y = x
        for index, conv in enumerate(convs):
            is_bare = index == len(convs) - 1 and kind in ("before_activation", "linear")
            y = self.unit(y, conv, 1 if index else stride, activates=not is_bare)
        if kind == "none":
            return y
        x = self.unit(x, shortcut, stride) if shortcut else x
        with scope(convs[-1].name):
            y = y + (cropped(x, y.shape[2:]) if self.padding == "none" else x)
        is_activated = kind in ("before_activation", "between_activations")
        return self.activation(y, convs[-1]) if is_activated else y

    def unit(
        self,
        x: Tensor,
        conv: Conv,
        stride: Any = 1,
        activates: bool = True,
        size: Shape | None = None,
    ) -> Tensor:
        """`size` is a transposed convolution's `output_size`."""
        role, options = self.roles[conv], self.options
        is_first, is_before = conv is self.wiring.chain.convs[0], self.order in _ORDERS[True]
        has_norm = self.adds_norms and not (is_first and is_before)
        if role != "block" and has_norm:
            has_norm = role in options.roles(
                "normed", self.present("stem", "down", "up", "shortcut", "gate")
            )
        if role in _STEPS:
            steps, usual = self.present(*_STEPS), self.present(*_STEPS, has_norm=True)
            activates &= role in options.roles("activated", steps, usual=usual)
        elif role != "block" or (conv.form == "depthwise" and not self.has_norm(conv)):
            activates = False

        if has_early_norm := (conv.name, True) in self.norms or (has_norm and is_before):
            x = self.norm(x, conv, True)
        if self.order == "NAC":
            is_early = has_early_norm or not (self.norms or is_first or role != "block")
            x = self.activation(x, conv) if is_early else x
            activates &= not is_early and (conv.name, False) in self.norms
        elif self.order == "ACN":
            is_early = not is_first and (role in ("block", "head") or activates)
            x, activates = self.activation(x, conv) if is_early else x, False
        if size is None:
            x = self.convolve(x, conv, stride)
        else:
            with scope(conv.name):  # output padding is what one more row of zeros would give
                x = self.convolve(ops.pad(x, [0, 1] * len(size)), conv, stride)
                x = cropped(x, size, "crop_skip_end")
        if activates and self.order == "CAN":
            x, activates = self.activation(x, conv), False
        if (conv.name, False) in self.norms or (has_norm and not is_before):
            x = self.norm(x, conv, False)
        return self.activation(x, conv) if activates else x

    def convolve(self, x: Tensor, conv: Conv, stride: Any) -> Tensor:
        w, role = self.w / conv.name, self.roles[conv]
        steps = per_axis(stride, len(conv.kernel))
        sizes = list(zip(conv.kernel, steps, strict=True))
        if conv.form == "transposed" or (stride != 1 and conv in self.steps_up()):
            margins = [max(size - step + 1, 0) // 2 for size, step in sizes]
            extra = [step + 2 * m - size for (size, step), m in zip(sizes, margins, strict=True)]
            if stride != 1 and any(margins):
                kinds = ["exact", "no_output_padding", "none"]
                kind = self.options.choose("up_padding", kinds, rank=3, is_needed=False)
                margins = [0] * len(sizes) if kind == "none" else margins
                extra = extra if kind == "exact" else [0] * len(sizes)
            return saved.conv_transpose(x, w, steps, margins, extra)
        mode = self.padding
        if mode != "zeros" and role != "block" and not conv.is_pointwise:
            kept = {r for c, r in self.roles.items() if not c.is_pointwise and c.form == "plain"}
            roles = [role for role in (*_STEPS, "shortcut", "head") if role in kept]
            mode = (
                "zeros"
                if role in self.options.roles("zero_padded", roles, is_needed=False)
                else mode
            )
        padding: Any = [(k - 1 if k % 2 else max(k - step, 0)) // 2 for k, step in sizes]
        padding = 0 if mode == "none" else "same" if conv.is_even and stride == 1 else padding
        geometry = {"stride": steps, "padding": padding, "dilation": 1}
        groups = conv.inputs if conv.form == "depthwise" else 1
        mode = "zeros" if mode == "none" else mode
        return layers.conv(x, w, **saved.settings(w, **geometry, groups=groups, padding_mode=mode))

    def steps_up(self) -> list[Conv]:
        return [level.up[0] for level in self.wiring.levels if self.wiring.up == "transposed"]

    def norm(self, x: Tensor, conv: Conv, is_before: bool) -> Tensor:
        eps = self.options.choose("eps", candidates.EPS, rank=8, is_needed=False, is_free=True)
        if (name := self.norms.get((conv.name, is_before))) is None:
            with scope(conv.name):
                return ops.instance_norm(x, eps=eps)
        w, width = self.w / name, self.found.norms[name]
        if "running_mean" in w or w.module:
            return saved.norm(x, w, eps)
        count = self.options.choose(
            "norm_groups", [*candidates.GROUPS, *_GROUP_SIZES], is_free=True
        )
        if isinstance(count, str) and count.removeprefix("C/").isdecimal():
            count = max(width // max(int(count[2:]), 1), 1)
        if not isinstance(count, int) or count < 0:
            raise TrtDslError(
                f"norm_groups can't be {count!r}. Give their number, 0 for instance norm, or a "
                "text like 'C/8' for groups of 8 channels."
            )
        groups = 1 if is_before and width < count else math.gcd(count, width)
        return saved.norm(x, w, eps, groups if count else "instance")

    def activation(self, x: Tensor, conv: Conv) -> Tensor:
        """A block may have one PReLU for all its convolutions."""
        near = [n for n in self.found.prelus if shared_modules(n, conv.name) == n.count(".")]
        nearest = max(near, key=lambda name: closeness(name, conv.name), default=None)
        if prelu := self.prelus.get(conv.name, nearest):
            return layers.prelu(x, self.w / prelu)
        choice = self.options.choose("activation", candidates.ACTIVATIONS, rank=0.5, is_free=True)
        if self.is_decoding:
            others = [choice, *(each for each in candidates.ACTIVATIONS[:7] if each != choice)]
            choice = self.options.choose(
                "decoder_activation", others, rank=6, is_needed=False, is_free=True
            )
        with scope(conv.name):
            return saved.named_activation(choice)(x)


def _starts_of_modules(convs: Sequence[Conv]) -> set[int]:
    """Where a level's block is itself made of blocks, each of several convolutions."""
    owners = [conv.name.rpartition(".")[0] for conv in convs]
    return {owners.index(owner) for owner in owners if owners.count(owner) > 1}


def _roles(wiring: Wiring) -> dict[Conv, str]:
    chain = wiring.chain
    roles = dict.fromkeys(chain.convs, "block")
    top, below = [*(level.encoder for level in wiring.levels), wiring.bottom][:2]
    if len(top) == len(below) + 1 and role_of(top[0].name) not in (
        role_of(c.name) for c in top[1:]
    ):
        roles[top[0]] = "stem"
    for level in wiring.levels:
        roles |= dict.fromkeys(filter(None, [level.down]), "down")
        roles |= dict.fromkeys(level.up[:1], "up")
    roles |= dict.fromkeys([chain.convs[-1], *chain.side_heads], "head")
    roles |= dict.fromkeys(chain.branches.shortcuts.values(), "shortcut")
    return roles | {conv: "gate" for gate in chain.branches.gates for conv in gate.convs}
