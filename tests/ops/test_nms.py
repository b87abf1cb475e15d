import pytest
import torch
import torchvision

from tests.support.checks import listed, network
from trtdsl import Range, ops
from trtdsl.compile.rounding import evaluate_rounded
from trtdsl.network import graph_of
from trtdsl.ops.suppression import box_overlaps

on_both = pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])


def runner(on_gpu, count, by_class=False, dynamic=False, **options):
    def suppress(boxes, scores, labels):
        return ops.nms(boxes, scores, 0.3, labels=labels if by_class else None, **options)

    shapes = {"x": ("n", "k", 4), "y": ("n", "k"), "z": ("n", "k")}
    net = network(suppress, *shapes.values(), dtypes=["float32", "float32", "int32"])
    corners = [(1, 1), (2, 4000), (2, 9000)] if dynamic else [(2, count)] * 3
    ranges = {k: Range(*(c + shape[2:] for c in corners)) for k, shape in shapes.items()}
    engine = net.build_engine(ranges, verify=False)
    return lambda *inputs: listed((engine if on_gpu else net.evaluate)(*inputs))


def crowd(count):
    corners = torch.rand(2, count, 2) * 2000
    boxes = torch.cat([corners, corners + 50 + torch.rand(2, count, 2) * 400], 2)
    scores = torch.stack([torch.randperm(count) for _ in range(2)]) / count
    return boxes, scores, torch.randint(3, (2, count), dtype=torch.int32)


@on_both
@pytest.mark.parametrize(("count", "threshold"), [(20, 0.1), (900, 0.1), (8400, 0.9), (900, 1.0)])
@pytest.mark.parametrize(("by_class", "dynamic"), [(False, False), (True, True)])
def test_as_torchvision(on_gpu, count, threshold, by_class, dynamic):
    boxes, scores, labels = crowd(count)
    run = runner(on_gpu, count, by_class, dynamic, score_threshold=threshold)
    indices, counts, complete = run(boxes, scores, labels)
    assert complete.all()
    for image in range(2):
        kept = torchvision.ops.batched_nms(
            boxes[image], scores[image], labels[image] * by_class, 0.3
        )
        wanted = kept[scores[image][kept] > threshold][:300]
        assert indices[image, : counts[image]].tolist() == wanted.tolist()


@on_both
def test_a_long_chain_is_settled_greedily(on_gpu):
    left = torch.arange(400.0).expand(2, -1) * 4
    boxes = torch.stack([left, left * 0, left + 10, left * 0 + 10], 2)
    indices, counts, _ = runner(on_gpu, 400)(boxes, 1 - left / 2000, left.int())
    assert indices[1, : counts[1]].tolist() == list(range(0, 400, 2))


@on_both
def test_too_few_candidates_are_reported(on_gpu):
    assert not runner(on_gpu, 900, candidates=64)(*crowd(900))[2].any()


def test_large_boxes_overlap_even_in_fp16():
    boxes = torch.tensor([[[0.0, 0, 3800, 2100], [40, 60, 3840, 2160], [0, 0, 2, 2]]])
    net = network(lambda x: box_overlaps(x, 0.5)(ops.arange(3)[None]), boxes.shape)
    results, overflows = evaluate_rounded(graph_of(net), {"x": boxes}, "fp16")
    (overlaps,) = results.values()
    assert not overflows
    assert (overlaps[0] == (torchvision.ops.box_iou(*boxes[[0, 0]]) > 0.5).numpy()).all()
