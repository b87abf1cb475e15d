"""Detectors against the parser's engine and PyTorch: python -m benchmarks.detectors [NAME ...]

The shapes are fixed, and the precision is FP16. YOLOv3, v6, v9 and YOLO-World end before NMS, DETR
at its logits and boxes, and the others at their final boxes. "Unmatched" is the share of objects
that differ from PyTorch's.
"""

import argparse
import contextlib
import copy
from typing import Any

import torch

import trtdsl
from benchmarks.turns import check_complete, machine, markdown, side_by_side
from tests.support.detectors import detr, torchvision_detector, ultralytics
from tests.support.two_stage import rcnn
from trtdsl.arrays import noise
from trtdsl.compare.detections import Matches, match, module_results
from trtdsl.compare.parser import engine_from_module, in_precision
from trtdsl.compare.runners import engine_runner, on_the_gpu, torch_replay
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import build, resolve
from trtdsl.engine import engine_of
from trtdsl.network import graph_of
from trtdsl.runtime.timing import Timer

Case = tuple[str, int]


def _ultralytics(name: str) -> Any:
    """As Ultralytics prepares it for an export to TensorRT."""
    model = ultralytics(name, nc=80)
    model.end2end = "v10" in name
    if "world" in name:  # a buffer goes to the GPU with the module
        model.register_buffer("txt_feats", vars(model).pop("txt_feats"))
    head = model.fuse(verbose=False).model[-1]
    head.export, head.format = True, "engine"
    return model


def _torchvision(name: str) -> Any:
    small = {"min_size": 128} if "fcos" in name else {}
    model = torchvision_detector(name, torch.rand(2, 3, 128, 128), 91, **small)
    if small:
        model.transform.min_size = (800,)
    return model


def _rcnn(name: str) -> Any:
    return rcnn(name, classes=91)


def _detr(_: str) -> Any:
    from transformers import ResNetConfig

    return detr(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)


DETECTORS = {
    "YOLOv3-tiny": (_ultralytics, "yolov3-tiny", 640),
    "YOLOv3-SPP": (_ultralytics, "yolov3-spp", 640),
    "YOLOv6n": (_ultralytics, "yolov6n", 640),
    "YOLOv9t": (_ultralytics, "yolov9t", 640),
    "YOLOv10n": (_ultralytics, "yolov10n", 640),
    "YOLO-World-s": (_ultralytics, "yolov8s-worldv2", 640),
    "RT-DETR-l": (_ultralytics, "rtdetr-l", 640),
    "DETR-R50": (_detr, "detr", 800),
    "FCOS": (_torchvision, "fcos_resnet50_fpn", 800),
    "SSD300": (_torchvision, "ssd300_vgg16", 300),
    "SSDlite320": (_torchvision, "ssdlite320_mobilenet_v3_large", 320),
    "Faster R-CNN": (_rcnn, "fasterrcnn_resnet50_fpn", 800),
    "Mask R-CNN": (_rcnn, "maskrcnn_resnet50_fpn", 800),
}
"""How to make each, and the side of its input."""


def prepare(
    case: Case, stack: contextlib.ExitStack, search: Any
) -> tuple[list[dict[str, Timer]], dict[str, Any]]:
    make, name, side = DETECTORS[case[0]]
    model, shape = make(name), (case[1], 3, side, side)
    x = noise(shape, "float32")
    net = trtdsl.from_torch(model, x, dynamic=False) if make is _detr else trtdsl.models.load(model)
    data = dict.fromkeys(net.inputs, x)
    graph, settings = resolve(graph_of(net), shape, Options(verify=False, cache=False))
    ours = engine_runner("trtdsl", lambda: engine_of(build(graph, settings, {})), data)
    if ours.timer is None or ours.results is None:
        raise RuntimeError(f"{case}: {ours.failure}")
    parser = engine_runner("parser", lambda: engine_from_module(model, data, graph, settings), data)
    with search:  # cuDNN takes gigabytes to try its kernels, so only a few processes may at once
        wanted = module_results(copy.deepcopy(model).cuda(), data, graph, net.metadata)
        half = on_the_gpu(in_precision(model, "float16", len(net.outputs)))
        timers = {"PyTorch": stack.enter_context(torch_replay(half, data))}
        timers["PyTorch"]()
        torch.cuda.empty_cache()
    timers |= {run.name: stack.enter_context(run.timer()) for run in (ours, parser) if run.timer}
    results, expected = (dict(zip(net.outputs, ys, strict=True)) for ys in (ours.results, wanted))
    matches = match(results, expected, net.metadata, shape) or _match_queries(results, expected)
    print(f"{case} is ready. {parser.failure or ''}", flush=True)
    return [timers], {"unmatched": f"{1 - matches.share:.0%} of {matches.expected}"}


def _match_queries(results: dict[str, Any], expected: dict[str, Any]) -> Matches:
    """A query of DETR's matches if it has the same label, and a box within 1% of the image."""
    is_same = results["logits"].argmax(2) == expected["logits"].argmax(2)
    is_same &= abs(results["pred_boxes"] - expected["pred_boxes"]).max(2) < 0.01
    return Matches(is_same.size, is_same.size, int(is_same.sum()), None)


def table(results: dict[Case, dict[str, Any]]) -> str:
    rivals = "parser", "PyTorch"
    header = "Detector", "Batch", "trtdsl", *rivals, "Against the faster", "Unmatched"
    lines = []
    for case, row in results.items():
        times = (f"{row[name]:.3f}" if name in row else "fails" for name in ("trtdsl", *rivals))
        best = min(row[name] for name in rivals if name in row)
        lines.append([*case, *times, f"{best / row['trtdsl']:.2f}×", row["unmatched"]])
    return markdown(header, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the detectors to time")
    parser.add_argument("--batch", type=int, action="append", help="by default 1 and 8")
    options = parser.parse_args()
    names = [name for name in DETECTORS if any(part in name for part in options.names or [""])]
    if not names:
        parser.error(f"the detectors are {', '.join(DETECTORS)}")
    cases = [(name, batch) for name in names for batch in options.batch or (1, 8)]
    results = side_by_side(prepare, cases)
    print(f"{machine()}, in ms\n\n{table(results)}")
    check_complete(cases, results)


if __name__ == "__main__":
    main()
