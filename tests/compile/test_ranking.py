"""Judging what follows a top-k. PyTorch in half precision gives the results that are judged."""

import numpy as np
import pytest
import torch
import torchvision

from tests.support.checks import network
from trtdsl import ops
from trtdsl.compile.options import Options
from trtdsl.compile.ranking import cut_of, ranked_outputs, runs_of, tail_of, unexplained
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.network import graph_of

COUNT = 100


def detections(x):
    boxes = ops.cat([x[..., :2] * 50, x[..., :2] * 50 + x[..., 2:4] * 20], 2)
    scores, labels = ops.max(ops.sigmoid(x[..., 4:]), 2)
    kept = ops.nms(boxes, scores, 0.3, labels=labels, score_threshold=0.7, max_count=COUNT)
    return tuple(kept.outputs(boxes=boxes, scores=scores, labels=labels).values())[:4]


def by_torchvision(x, iou=0.3, most=COUNT):
    x = torch.from_numpy(x[0]).half()
    boxes = torch.cat([x[:, :2] * 50, x[:, :2] * 50 + x[:, 2:4] * 20], 1).float()
    scores, labels = x[:, 4:].sigmoid().float().max(1)
    kept = torchvision.ops.batched_nms(boxes, scores, labels, iou)
    kept = kept[scores[kept] > 0.7][:most]
    padded = [torch.cat([y[kept], y[: COUNT - len(kept)] * 0]) for y in (boxes, scores, labels)]
    results = [y[None].numpy() for y in padded] + [np.array([len(kept)], np.int32)]
    return {f"out{n}": y for n, y in enumerate(results)}


def in_half(y):
    return y.astype(np.float16).astype(np.float32)


def judged(results, x, function=detections, trunk=in_half):
    """`trunk` gives the second engine's results from the exact ones."""
    graph = graph_of(network(function, x.shape))
    cut = cut_of(graph)
    both = Graph.of(graph.inputs, {**graph.outputs, **cut})
    exact = {name: y.numpy() for name, y in evaluate(both, {"x": x}).items() if name in cut}
    rounded = {name: trunk(y) for name, y in exact.items()}
    tail = tail_of(both, list(cut), ranked_outputs(graph))
    return unexplained(results, runs_of(tail, {"x": x, **rounded}, exact, Options()), 2e-2)


def sample(seed):
    return np.random.default_rng(seed).random((1, 300, 6), np.float32)


@pytest.mark.parametrize("seed", range(8))
def test_another_order_of_near_ties_is_explained(seed):
    assert judged(by_torchvision(sample(seed)), sample(seed)) == {}


def passing(x):
    return (ops.topk(x * 2, 200).values > 1).sum(1)


@pytest.mark.parametrize(("count", "is_right"), [(0, True), (200, True), (201, False)])
def test_the_exact_result_is_explained_though_the_second_engine_errs_the_other_way(count, is_right):
    x = np.full((1, 300), 0.499, np.float32)
    found = judged({"out0": np.array([count])}, x, passing, lambda y: y * 1.004)
    assert (found == {}) == is_right


def test_an_engine_whose_error_is_its_own_is_explained():
    """Classic TensorRT picks kernels by timing, so two engines of one trunk round differently."""
    rng = np.random.default_rng(0)

    def erring(y):
        return y * rng.normal(1, 0.002, y.shape).astype(np.float32)

    for _ in range(100):
        x = rng.uniform(0.45, 0.501, (8, 300)).astype(np.float32)
        assert judged({"out0": (erring(x * 2) > 1).sum(1)}, x, passing, erring) == {}
    assert "out0" in judged({"out0": (erring(x * 2) > 0.98).sum(1)}, x, passing, erring)


@pytest.mark.parametrize("fault", [{"iou": 0.02}, {"iou": 0.9}, {"most": 5}])
def test_another_set_of_boxes_is_not(fault):
    assert "out3" in judged(by_torchvision(sample(0), **fault), sample(0))


def test_shifted_boxes_are_not_though_their_scores_are_right():
    results = by_torchvision(sample(0))
    results["out0"] *= 1.25
    assert list(judged(results, sample(0))) == ["out0"]


@pytest.mark.parametrize(
    ("result", "runs", "worst"),
    [
        ([27, 31], [[26, 32], [28, 35]], "31, where PyTorch gives 32 to 35"),
        ([27, 31], [[27, 33]], "31, where PyTorch gives 33"),
        ([1.0, 2.0, 3.5, 9.0], [[1.0, 2.0, 3.0, 4.25]], "9, where PyTorch gives 4.25"),
        ([1.0, np.nan], [[1.0, np.inf]], "nan, where PyTorch gives inf"),
        ([-np.inf, 2.0], [[1.0, 2.0]], "-inf, where PyTorch gives 1"),
    ],
)
def test_a_refusal_gives_the_element_that_is_farthest_from_the_runs(result, runs, worst):
    found = unexplained({"y": np.array(result)}, ({"y": np.array(y)} for y in runs), 2e-2)
    wanted = f"50% of its elements, however ties are broken. The worst is {worst}"
    assert str(found["y"]) == wanted


def test_a_sorted_value_in_its_own_place_equals_the_input_that_is_rounded_alike():
    def risen(x, f=ops):
        return f.where(f.sort(x[:, :, :8], 2).values > x, x, 0)

    x = sample(0)
    result = risen(torch.from_numpy(x).half(), torch).float().numpy()
    assert judged({"out0": result}, x, risen) == {}
    assert "out0" in judged({"out0": x - result}, x, risen)


def test_labels_are_worked_out_again_from_the_floats_that_choose_them():
    cut = cut_of(graph_of(network(detections, (1, 300, 6))))
    assert {x.dtype for x in cut.values()} == {"float32"}
    assert (1, 300, 2) in [x.shape for x in cut.values()]
