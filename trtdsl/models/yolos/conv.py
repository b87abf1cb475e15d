"""YOLO's basic unit, and the defaults that it and the other blocks are built with."""

from dataclasses import dataclass

import numpy as np

from trtdsl import ops
from trtdsl.arrays import Array
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import saved
from trtdsl.weights import Weights
from trtdsl.weights.modules import DOES_NOTHING

CONVS = ("Conv", "DWConv", "RepConv", "RepVGGDW")


@dataclass(frozen=True)
class Hints:
    """What the stock layouts have at a place. Only a state dict needs them."""

    act: saved.Activation
    stride: int
    in_neck: bool
    scale: int
    is_26: bool
    eps: float


def conv(x: Tensor, w: Weights, hints: Hints, stride: int = 1, act: bool = True) -> Tensor:
    """A convolution, BatchNorm unless that is fused, and an activation."""
    kind = saved.kind_of(w, CONVS, "YOLO's Conv")
    if kind in ("RepConv", "RepVGGDW") and "conv.weight" not in w:
        return saved.activation(_merged(x, w), w / "act")
    x = saved.norm(saved.conv(x, w / "conv", stride, grouped=True), w / "bn", hints.eps)
    return saved.activation(x, w / "act", hints.act if act else None)


def _merged(x: Tensor, w: Weights) -> Tensor:
    """RepVGG's parallel branches (Ding et al., 2021), which add up to one convolution."""
    branches = [w / name for name in ("conv", "conv1", "conv2") if name in w.children()]
    own = saved.settings(branches[0] / "conv", stride=1, padding=0, groups=1)
    outputs, inputs, size, _ = branches[0]["conv.weight"].shape
    terms = []
    for branch in branches:
        saved.kind_of(branch / "act", DOES_NOTHING, "no activation")
        terms.append(_folded(branch["conv.weight"], branch.get("conv.bias", 0), branch / "bn"))
    if "bn" in w.children():
        identity = np.eye(inputs)[np.arange(outputs) % inputs, :, None, None]
        terms.append(_folded(identity, 0, w / "bn"))
    weight = sum(np.pad(k, [(0, 0)] * 2 + [((size - k.shape[2]) // 2,) * 2] * 2) for k, _ in terms)
    with scope(w.prefix):
        return ops.conv2d(x, np.float32(weight), np.float32(sum(b for _, b in terms)), **own)


def _folded(kernel: Array, bias: Array | int, norm: Weights) -> tuple[Array, Array]:
    saved.kind_of(norm, ("BatchNorm2d", "SyncBatchNorm"), "a BatchNorm")
    if "running_var" not in norm:
        return kernel.astype(np.float64), np.zeros(len(kernel)) + bias
    variance = norm["running_var"].astype(np.float64) + saved.settings(norm, eps=1e-3)["eps"]
    scale = norm["weight"] / np.sqrt(variance)
    return kernel * scale[:, None, None, None], (bias - norm["running_mean"]) * scale + norm["bias"]
