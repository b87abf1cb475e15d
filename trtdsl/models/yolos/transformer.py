"""RT-DETR's encoder layer and decoder (Zhao et al., 2024)."""

import numpy as np

from trtdsl import layers, ops
from trtdsl.graph.scope import scope
from trtdsl.graph.size import Shape
from trtdsl.graph.tensor import Tensor
from trtdsl.models import saved
from trtdsl.models.yolos.attention import multi_head
from trtdsl.models.yolos.conv import Hints
from trtdsl.ops.joining import vector
from trtdsl.ops.suppression import pick
from trtdsl.sizes import minimum
from trtdsl.weights import Weights

_LARGEST_LOGIT = float(np.log(1e5))
"""That of Ultralytics' `inverse_sigmoid`."""
_SATURATED = 100.0
"""A logit whose sigmoid is 1, in place of the infinity that marks an anchor at the border."""


def aifi(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    """A transformer's encoder layer over the cells of the coarsest map."""
    is_pre_norm = saved.settings(w, normalize_before=False)["normalize_before"]
    with scope(w.prefix):
        tokens, position = x.flatten(2).transpose(1, 2), sinusoids(x.shape)
        for name in ("norm1", "norm2"):
            y = layers.layer_norm(tokens, w / name) if is_pre_norm else tokens
            y = self_attention(y, position, w / "ma") if "1" in name else feed_forward(y, w, "fc")
            tokens = tokens + y if is_pre_norm else layers.layer_norm(tokens + y, w / name)
        return tokens.transpose(1, 2).reshape(x.shape)


def decoder(maps: list[Tensor], w: Weights) -> tuple[Tensor, Tensor]:
    """Each query's box, as its centre and size in shares of the image, and its class logits."""
    own = saved.settings(w, num_queries=300)
    maps = [
        saved.norm(saved.conv(x, w / "input_proj" / level / 0), w / "input_proj" / level / 1)
        for level, x in enumerate(maps)
    ]
    grids = [x.shape[2:] for x in maps]
    with scope(f"{w.prefix}.select"):
        memory = ops.cat([x.flatten(2).transpose(1, 2) for x in maps], dim=1)
        priors, is_inside = anchors(grids)
        x = layers.linear(ops.where(is_inside, memory, 0.0), w / "enc_output.0")
        x = layers.layer_norm(x, w / "enc_output.1")
        scores = layers.linear(x, w / "enc_score_head").amax(2)
        places = ops.topk(scores, minimum(x.shape[1], own["num_queries"])).indices
        x = pick(x, places)
        change = mlp(x, w / "enc_bbox_head")
        with scope(precision="fp32"):
            log_odds = change + ops.index_select(priors, 0, places)
            boxes = log_odds.sigmoid()
        if "tgt_embed.weight" in w:
            x = ops.constant(w["tgt_embed.weight"])[: x.shape[1]].expand(x.shape)

    stack = w / "decoder.layers"
    last = saved.settings(w / "decoder", eval_idx=len(stack.children()) - 1)["eval_idx"]
    for index in range(last + 1):
        with scope((layer := stack / index).prefix):
            position = mlp(boxes, w / "query_pos_head")
            y = self_attention(x, position, layer / "self_attn")
            x = layers.layer_norm(x + y, layer / "norm1")
            y = deformable_attention(x + position, boxes, memory, grids, layer / "cross_attn")
            x = layers.layer_norm(x + y, layer / "norm2")
            x = layers.layer_norm(x + feed_forward(x, layer, "linear"), layer / "norm3")
            change = mlp(x, w / "dec_bbox_head" / index)
            with scope(precision="fp32"):
                log_odds = change + log_odds.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
                boxes = log_odds.sigmoid()
    logits = layers.linear(x, w / "dec_score_head" / last)
    later = [part / n for part in (stack, w / "dec_bbox_head") for n in part.children()[last + 1 :]]
    saved.ignore(w / "denoising_class_embed", w / "dec_score_head", *later)
    return boxes, logits


def self_attention(x: Tensor, position: Tensor, w: Weights) -> Tensor:
    """`nn.MultiheadAttention`, with the position in its queries and keys."""
    saved.kind_of(w, ["MultiheadAttention"], "attention")
    weights, biases = (np.split(w[f"in_proj_{name}"], 3) for name in ("weight", "bias"))
    placed = x + position
    query, key, value = map(ops.linear, (placed, placed, x), weights, biases)
    mixed = multi_head(query, key, value, saved.settings(w, num_heads=8)["num_heads"])
    return layers.linear(mixed, w / "out_proj")


def deformable_attention(
    x: Tensor, boxes: Tensor, memory: Tensor, grids: list[Shape], w: Weights
) -> Tensor:
    """Each head of a query reads a few points near its box, on each level (Zhu et al., 2021)."""
    saved.kind_of(w, ["MSDeformAttn"], "deformable attention")
    heads, points = saved.settings(w, n_heads=8, n_points=4).values()
    lead, levels = (*x.shape[:2], heads), len(grids)
    values = layers.linear(memory, w / "value_proj").transpose(1, 2)
    maps = [
        part.reshape(lead[0] * heads, x.shape[2] // heads, *grid)
        for part, grid in zip(values.split([h * w for h, w in grids], 2), grids, strict=True)
    ]
    offsets = layers.linear(x, w / "sampling_offsets").reshape(*lead, levels, points, 2)
    shares = layers.linear(x, w / "attention_weights").reshape(*lead, -1).permute(3, 0, 2, 1)
    shares = shares.softmax(0).reshape(levels, points, -1, 1, lead[1])
    with scope(precision="fp32"):
        centres, sides = (2 * boxes).reshape(*lead[:2], 1, 1, 1, 4).chunk(2, 5)
        places = (centres - 1 + offsets * sides / (2 * points)).permute(3, 0, 2, 4, 1, 5)
        by_level = [places[level].flatten(0, 1) for level in range(levels)]
    first, *others = (  # term by term, which is faster than a sum over an axis
        samples[:, :, point] * shares[level, point]
        for level, samples in enumerate(map(ops.grid_sample, maps, by_level))
        for point in range(points)
    )
    mixed = sum(others, first).reshape(lead[0], x.shape[2], lead[1])
    return layers.linear(mixed.transpose(1, 2), w / "output_proj")


def anchors(grids: list[Shape]) -> tuple[Tensor, Tensor]:
    """The logits of each cell's box, and whether its centre is over 1% away from the border."""
    logits, masks = [], []
    with scope(precision="fp32"):
        for level, (height, width) in enumerate(grids):
            cells, side = ops.arange(height * width), 0.05 * 2**level
            before = ops.stack([cells % width, cells // width], dim=1) + 0.5
            size = vector(width, height)
            masks.append((ops.minimum(before, size - before) * 100 - size).amin(1, True) > 0)
            sides = ops.full(before.shape, float(np.log(side / (1 - side))))
            logits.append(ops.cat([ops.log(before / (size - before)), sides], dim=1))
        is_inside = ops.cat(masks)
        return ops.where(is_inside, ops.cat(logits), _SATURATED), is_inside


def sinusoids(shape: Shape) -> Tensor:
    """(cells, channels): the sines and cosines of each cell's row, and then of its column."""
    _, channels, height, width = shape
    rates = 1e-4 ** np.linspace(0, 1, int(channels) // 4, endpoint=False)
    with scope(precision="fp32"):
        cells = ops.arange(height * width)[:, None]
        angles = [place.to("float32") * rates for place in (cells // width, cells % width)]
        return ops.cat([wave(x) for x in angles for wave in (ops.sin, ops.cos)], dim=1)


def feed_forward(x: Tensor, w: Weights, name: str) -> Tensor:
    x = saved.activation(layers.linear(x, w / f"{name}1"), w / "act")
    return layers.linear(x, w / f"{name}2")


def mlp(x: Tensor, w: Weights) -> Tensor:
    *hidden, last = (w / "layers").children()
    for name in hidden:
        x = saved.activation(layers.linear(x, w / "layers" / name), w / "act")
    return layers.linear(x, w / "layers" / last)
