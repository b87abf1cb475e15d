"""The attention blocks of YOLOv10, 11, 12 and 26."""

from trtdsl import ops
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import saved
from trtdsl.models.yolos.conv import Hints, conv
from trtdsl.weights import Weights


def psa_block(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    saved.kind_of(w / "attn", ["Attention"], "attention")
    own = saved.settings(w / "attn", num_heads=max(int(x.shape[1]) // 64, 1))
    return _transformer(x, w, "ffn", own["num_heads"], 1, hints)


def area_block(x: Tensor, w: Weights, hints: Hints) -> Tensor:
    """Attention within horizontal bands of the map (Tian et al., 2025)."""
    saved.kind_of(w / "attn", ["AAttn"], "area attention")
    own = saved.settings(
        w / "attn", num_heads=int(x.shape[1]) // 32, area=4 if hints.scale == 16 else 1
    )
    return _transformer(x, w, "mlp", own["num_heads"], own["area"], hints)


def multi_head(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """Attention among tokens of the shape (n, tokens, channels)."""
    query, key, value = (
        x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(1, 2)
        for x in (query, key, value)
    )
    return ops.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def _transformer(x: Tensor, w: Weights, mlp: str, heads: int, bands: int, hints: Hints) -> Tensor:
    def added(x: Tensor, y: Tensor) -> Tensor:
        with scope(w.prefix):
            return x + y if saved.settings(w, add=True)["add"] else y

    x = added(x, _attention(x, w / "attn", heads, bands, hints))
    return added(x, conv(conv(x, w / mlp / 0, hints), w / mlp / 1, hints, act=False))


def _attention(x: Tensor, w: Weights, heads: int, bands: int, hints: Hints) -> Tensor:
    batch, _, height, width = x.shape
    qkv = conv(x, w / "qkv", hints, act=False)
    value_size = w["proj.conv.weight"].shape[1] // heads
    key_size = (qkv.shape[1] // heads - value_size) // 2

    def as_map(tokens: Tensor) -> Tensor:
        tokens = tokens.reshape(batch, bands, heads, -1, value_size).permute(0, 2, 4, 1, 3)
        return tokens.reshape(batch, heads * value_size, height, width)

    with scope(w.prefix):
        tokens = qkv.reshape(batch, heads, qkv.shape[1] // heads, bands, -1).permute(0, 3, 1, 4, 2)
        query, key, value = tokens.flatten(0, 1).split([key_size, key_size, value_size], 3)
        mixed, value = as_map(ops.scaled_dot_product_attention(query, key, value)), as_map(value)
    position = conv(value, w / "pe", hints, act=False)
    with scope(w.prefix):
        x = mixed + position
    return conv(x, w / "proj", hints, act=False)
