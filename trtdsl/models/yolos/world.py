"""The parts of YOLO-World (Cheng et al., 2024) that read the embeddings of its classes' names."""

import numpy as np

from trtdsl import layers, ops
from trtdsl.arrays import Array
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import saved
from trtdsl.models.yolos import blocks
from trtdsl.models.yolos.attention import multi_head
from trtdsl.models.yolos.conv import Hints, conv
from trtdsl.weights import Weights


def guided_c2f(x: Tensor, text: Tensor, w: Weights, hints: Hints) -> Tensor:
    parts = blocks.chain(blocks.halves(x, w, hints), w, hints)
    return blocks.joined([*parts, gated(parts[-1], text, w / "attn", hints)], w, "cv2", hints)


def gated(x: Tensor, text: Tensor, w: Weights, hints: Hints) -> Tensor:
    """Each head lets a cell through as far as it is like any of the classes."""
    saved.kind_of(w, ["MaxSigmoidAttnBlock"], "max-sigmoid attention")
    batch, heads = x.shape[0], len(w["bias"])
    keys = conv(x, w / "ec", hints, act=False) if "ec" in w.children() else x
    x, guide = conv(x, w / "proj_conv", hints, act=False), layers.linear(text, w / "gl")
    with scope(w.prefix):
        width = int(x.shape[1]) // heads
        guide = guide.reshape(*guide.shape[:2], heads, width).transpose(1, 2) * width**-0.5
        likeness = (guide @ keys.reshape(batch, heads, width, -1)).amax(2, keepdim=True)
        gate = _scaled((likeness + w["bias"][:, None, None]).sigmoid(), w)
        return (x.reshape(batch, heads, width, -1) * gate).reshape(x.shape)


def image_aware(text: Tensor, maps: list[Tensor], w: Weights) -> Tensor:
    """The embeddings, after attending to a few pooled patches of each map."""
    patches = []
    for level, x in enumerate(maps):
        x, pool = saved.conv(x, w / "projections" / level), w / "im_pools" / level
        saved.kind_of(pool, ["AdaptiveMaxPool2d"], "pooling")
        with scope(pool.prefix):
            pooled: Tensor = ops.adaptive_max_pool2d(x, **saved.settings(pool, output_size=3))
            patches.append(pooled.flatten(2))
    with scope(w.prefix):
        image = ops.cat(patches, dim=2).transpose(1, 2)
        query, key, value = (
            layers.linear(layers.layer_norm(x, w / name / 0), w / name / 1)
            for name, x in (("query", text), ("key", image), ("value", image))
        )
        mixed = multi_head(query, key, value, saved.settings(w, nh=8)["nh"])
        return text + _scaled(layers.linear(mixed, w / "proj"), w)


def contrast(x: Tensor, text: Array, w: Weights) -> Tensor:
    """Each cell's logit for each class. The classes are fixed, so that is a convolution."""
    kind = saved.kind_of(w, ["ContrastiveHead", "BNContrastiveHead"], "a contrastive head")
    text = text.astype(np.float32)
    lengths = np.maximum(np.linalg.norm(text, axis=1, keepdims=True), 1e-12)
    weight = text / lengths * np.exp(w["logit_scale"].astype(np.float32))
    if kind == "BNContrastiveHead":
        x = saved.norm(x, w / "norm")
    with scope(w.prefix):
        x = ops.normalize(x) if kind == "ContrastiveHead" else x
        return ops.conv2d(x, weight[..., None, None], np.repeat(w["bias"], len(text)))


def _scaled(x: Tensor, w: Weights) -> Tensor:
    return x * w["scale"] if "scale" in w else x
