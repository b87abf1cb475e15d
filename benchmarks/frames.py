"""A 1080p frame on the host to an answer on the host: python -m benchmarks.frames YOLO_CHECKPOINT

The rival is the parser's engine, with the usual OpenCV and PyTorch steps around it.
"""

import sys
from collections.abc import Callable
from typing import Any

import cv2
import torch
import torch.nn.functional as F
from ultralytics import YOLO
from ultralytics.data.augment import LetterBox
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.ops import scale_boxes

import trtdsl
from benchmarks.layers import slowest_layers
from benchmarks.suite import SUITE
from tests.support.families import bus_photo
from trtdsl.arrays import noise
from trtdsl.compare.parser import engine_from_module
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.engine import executor_of
from trtdsl.network import graph_of
from trtdsl.runtime.timing import graph_replay, host_clock, interleaved
from trtdsl.vision import for_frames

FRAME = cv2.resize(cv2.imread(str(bus_photo())), (1920, 1080))


def parser_engine(model: Any, shape: tuple[int, ...]) -> trtdsl.Engine:
    graph, options = resolve(
        graph_of(trtdsl.models.load(model)), shape, Options(verify=False, cache=False)
    )
    return engine_from_module(model, {"image": noise(shape, "float32")}, graph, options)


def as_input(image: Any) -> torch.Tensor:
    return torch.from_numpy(image).cuda().flip(2).permute(2, 0, 1)[None].float().contiguous() / 255


def race(title: str, engine: trtdsl.Engine, theirs: Callable[[], Any]) -> None:
    inputs = {"frames": FRAME[None]}
    pinned = torch.from_numpy(FRAME[None]).pin_memory().numpy()
    calls = {"ours": lambda: engine(inputs), "theirs": theirs, "pinned": lambda: engine(pinned)}
    timers = {name: host_clock(call) for name, call in calls.items()}
    with graph_replay(executor_of(engine), inputs) as alone:
        a, b, unstaged, inside = interleaved(timers | {"alone": alone}, 100).values()
    print(f"{title}: {a} against {b}, {b.median / a.median:.2f}×")
    print(f"  From pinned memory, {unstaged}")
    print(f"  Without the copies, {inside}. {slowest_layers(engine, inputs)}")


def boxes(checkpoint: str) -> None:
    model = YOLO(checkpoint).model.float().eval().fuse(verbose=False)
    net = for_frames(trtdsl.models.yolo(checkpoint), size=(384, 640), bgr=True)
    engine = net.build_engine((1, *FRAME.shape), verify=False)
    parsed, letterbox = parser_engine(model, (1, 3, 384, 640)), LetterBox((384, 640))

    def theirs() -> Any:
        (found,) = non_max_suppression(parsed(as_input(letterbox(image=FRAME))), 0.25, 0.7)
        found[:, :4] = scale_boxes((384, 640), found[:, :4], FRAME.shape)
        return found.cpu().numpy()

    counts = f"{engine(FRAME[None])['count'][0]} and {len(theirs())} objects"
    race(f"Boxes ({counts})", engine, theirs)


def mask() -> None:
    model = SUITE["Unet, ResNet-34"][0]()
    net = for_frames(trtdsl.models.unet(model), size=512, mean=0.45, std=0.225, bgr=True)
    engine = net.build_engine((1, *FRAME.shape), verify=False)
    parsed = parser_engine(model, (1, 3, 512, 512))

    def theirs() -> Any:
        logits = parsed((as_input(cv2.resize(FRAME, (512, 512))) - 0.45) / 0.225)
        logits = F.interpolate(logits, FRAME.shape[:2], mode="bilinear")
        return logits.argmax(1).byte().cpu().numpy()

    agreement = (engine(FRAME[None]) == theirs()).mean()
    race(f"A mask ({agreement:.1%} alike)", engine, theirs)


if __name__ == "__main__":
    boxes(sys.argv[1])
    mask()
