"""Shapes that depend on data become a maximum and a count."""

import numpy as np
import pytest
import torch
import torchvision.ops as tv
from torch import nn
from torchvision.ops import batched_nms

from tests.support.checks import as_built, assert_close, expected, listed, through_source
from tests.support.ways import on_new_pytorch
from trtdsl import Range, TrtDslError, from_torch


class Lines(nn.Module):
    """`x` is rows of a box and two more numbers. `m` picks about a third of them."""

    def __init__(self, code):
        super().__init__()
        self.code, self.linear, self.conv = code, nn.Linear(6, 3), nn.Conv2d(1, 2, 2)

    def forward(self, x):
        names = {"T": torch, "tv": tv, "batched_nms": batched_nms, "x": x, "m": x[:, 4] > 0.5}
        names |= {"b": torch.cat([x[:, :2], x[:, :2] + 1 + x[:, 2:4].abs()], 1), "self": self}
        exec(self.code, names)
        return names["y"] if isinstance(names["y"], tuple) else (names["y"],)


def rows(count, seed=0):
    """FP16 holds them exactly, and no two are equal."""
    order = torch.randperm(count * 6, generator=torch.Generator().manual_seed(seed))
    return (order.reshape(count, 6) / 2 ** (count * 6).bit_length() * 4 - 1).float()


def assert_same(results, wanted, tolerance=1e-5):
    """Each result starts with the module's, has zeros after that, and has its count."""
    results = results if isinstance(results, dict) else {"output_0": results}
    assert results.get("complete", True)
    for index, y in enumerate(listed(wanted)):
        name = f"output_{index}"
        (padded,) = listed(results[name])
        counts = [int(n) for key, n in results.items() if key.startswith(f"{name}_count")]
        shorter = {n for n, most in zip(y.shape, padded.shape, strict=True) if n < most}
        assert shorter <= set(counts) <= set(y.shape)
        margins = [(0, most - n) for n, most in zip(y.shape, padded.shape, strict=True)]
        assert_close(padded, np.pad(y, margins) if margins else y, tolerance)


LINES = [
    "y = x[m], x[x > 2], x.T[:, m] * 2, x.masked_select(m[:, None]), x[m, 2:].exp()",
    "i, j = T.where(x > 1); y = x[i, j], (x > 1).nonzero(), x.index_select(0, i), j > 2",
    "r = x[m]; y = r[r[:, 0] > 0].flatten(), r[:3], r[2:], r[-2:], r[-1], r.flip(0)",
    on_new_pytorch("y = x[m][:-1:2]"),
    "r = x[m]; y = r.sum(0), r.mean(), r.amin(0), r.argmax(0), (-r.exp()).max(), r.softmax(0)",
    "r = x[m]; y = r.cumsum(0), (r > -1.5).all(), r.sum(1), r.T @ r, r.max(1)[1], r.sort(0)[0]",
    "r = x[m]; y = r[r[:, 1].argsort(descending=True)[:4]], r[:, 0].topk(2)[1], r[:, None] - r",
    "y = T.cat([x[m], x[:2], x[x[:, 0] < 0]]), T.cat([x[m], b[m]], 1), T.stack([x[m], -x[m]], 1)",
    "n = x[m].shape[0]; y = T.arange(n), x.new_ones(n, 2), x[:1].repeat(n, 1), x[m] / n, x[:n]",
    "y = x / x.max().item(), x[: m.sum().item()]",
    "y = self.linear(x[m]).relu(), self.conv(x[m].reshape(-1, 1, 2, 3)).flatten(1)",
    "y = x.clone(); y[m] = x[m] * 2; y[T.where(x[:, 0] < 0)[0], 1] = 7",
    "i = m.nonzero()[:, 0]; y = x.index_add(0, i // 2, x[m]), x[:, 0].scatter(0, i, x[m, 1])",
    "r = x[m]; r[:, :2] -= r[:, 2:4] / 2; r[r < 0] = 0; y = r",
    "k = tv.nms(b, x[:, 4], 0.3); y = b[k], k",
    "r, c = x[m], b[m]; k = batched_nms(c, r[:, 5], r[:, 0] > 0, 0.2)[:20]; y = c[k], r[k, 5]",
    "y = tv.roi_align(x[None, None].expand(2, 1, -1, -1), [b[m], b[:1]], 2, sampling_ratio=2)",
    "y = tv.clip_boxes_to_image(b, (2, 3))[tv.remove_small_boxes(b, 2)], tv.box_iou(b[m], b)",
]
every_line = pytest.mark.parametrize("code", LINES)


@every_line
def test_it_keeps_its_meaning(code):
    module = Lines(code)
    net, x = from_torch(module, rows(20), dynamic={"x": ("k", 6)}), rows(37, 1)
    assert_same(net.evaluate(x), expected(module, x))
    assert_same(as_built(net, x.shape).evaluate(x), expected(module, x))
    net.build_engine(Range((8, 6), (20, 6), (64, 6)), "bf16", verify=False)


@pytest.mark.gpu
@every_line
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_on_the_gpu(code, is_dynamic):
    module = Lines(code)
    net, x = from_torch(module, rows(20), dynamic={"x": ("k", 6)}), rows(37, 1)
    shape = Range((8, 6), (20, 6), (64, 6)) if is_dynamic else x.shape
    engine = net.build_engine(shape, "fp32", tf32=False, verify=False)
    assert_same(engine(x), expected(module, x))


def test_an_empty_list():
    module, x = Lines("y = x[m][tv.nms(b[m], x[m, 5], 0.5)], x[m].sum(0)"), rows(9) - 5
    assert_same(from_torch(module, rows(9), dynamic=False).evaluate(x), expected(module, x))


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("code", ["y = x[m]", "y = tv.nms(b, x[:, 4], 0.3)"])
def test_reaching_the_maximum_is_reported(code, on_gpu):
    module, x = Lines(code), rows(37)
    (wanted,) = expected(module, x)
    for most in (len(wanted) - 1, len(wanted)):
        net = from_torch(module, x, dynamic=False, max_count=most)
        engine = net.build_engine(precision="fp32", verify=False)
        results = engine(x) if on_gpu else net.evaluate(x)
        assert results["complete"] == (most == len(wanted))
        assert results["output_0_count"] == most
        assert_close(results["output_0"], wanted[:most])


def test_a_list_is_written_as_source(tmp_path):
    module, x = Lines("y = x[m]"), rows(9)
    net = through_source(from_torch(module, x, max_count=8), tmp_path)
    assert_same(net.evaluate(x), expected(module, x))


@pytest.mark.parametrize(
    "code",
    ["x[m].roll(1, 0)", "x[m].T.flatten()", "x[m].var(0)", "self.conv(x[m][None, None])"],
)
def test_padding_never_reaches_a_result(code):
    with pytest.raises(TrtDslError, match=r"depends on data") as caught:
        from_torch(Lines(f"y = {code}"), rows(9))
    assert "converter" not in str(caught.value)


def test_the_maximum_must_be_a_count():
    with pytest.raises(TrtDslError, match="max_count must be"):
        from_torch(Lines("y = x[m]"), rows(9), max_count=0)
