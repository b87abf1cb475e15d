"""From a picture to an answer: python -m benchmarks.frames YOLO_CHECKPOINT [PART ...]

The parts are boxes, mask, folder, video, volume and memory. Pictures are 1080p, made of bus.jpg.
"""

import functools
import importlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import psutil
import torch
import torch.nn.functional as F
from ultralytics import YOLO

import trtdsl
from benchmarks.suite import SUITE, WIDER
from benchmarks.turns import machine
from tests.support.families import bus_photo
from tests.support.videos import write_video
from trtdsl.arrays import noise
from trtdsl.backend.release import find_release
from trtdsl.compare.parser import engine_from_module
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.engine import executor_of
from trtdsl.network import graph_of
from trtdsl.runtime.timing import graph_replay, host_clock, interleaved
from trtdsl.vision import Predictor, run_tiled
from trtdsl.vision.sources.jpeg import decoder_for

FRAME = cv2.resize(cv2.imread(str(bus_photo())), (1920, 1080))
SHAPE = (1, 3, 384, 640)


def race(rounds: int, in_a_row: int, **calls: Callable[[], object]) -> dict[str, float]:
    """The median time of a call. They take turns, with several calls in each."""

    def turn(call: Callable[[], object]) -> None:
        for _ in range(in_a_row):
            call()

    timers = {name: host_clock(functools.partial(turn, call)) for name, call in calls.items()}
    return {name: ms.median / in_a_row for name, ms in interleaved(timers, rounds).items()}


def rate(items: Callable[[], Iterable[Any]]) -> float:
    """Items a second, from the call to the last of them."""
    start = time.perf_counter()
    return sum(1 for _ in items()) / (time.perf_counter() - start)


@functools.cache
def detectors(checkpoint: str) -> tuple[Predictor, Callable[..., Any]]:
    """Ours and Ultralytics', both warm."""
    ours = Predictor(trtdsl.models.yolo(checkpoint), bgr=True, verify=False)
    theirs = functools.partial(YOLO(checkpoint).predict, half=True, verbose=False)
    print(f"Objects: {len(ours(FRAME))}, and Ultralytics' {len(theirs(FRAME)[0])}")
    return ours, theirs


def boxes(checkpoint: str) -> None:
    ours, theirs = detectors(checkpoint)
    times = race(20, 10, ours=lambda: ours(FRAME), theirs=lambda: theirs(FRAME))
    print(f"A NumPy frame: {times['ours']:.2f} ms, and Ultralytics {times['theirs']:.2f}")
    bare = trtdsl.models.yolo(checkpoint).build_engine(SHAPE, verify=False)
    x, pixels = torch.rand(SHAPE, device="cuda"), torch.from_numpy(FRAME)
    on_gpu, pinned = pixels.cuda(), pixels.pin_memory()
    calls = {
        "from a GPU tensor": lambda: ours(on_gpu),
        "from pinned memory": lambda: ours(pinned),
        "the bare plan, called and waited for": lambda: (bare(x), torch.cuda.synchronize()),
    }
    with graph_replay(executor_of(bare), {"image": noise(SHAPE, "float32")}) as replay:
        timers = {name: host_clock(call) for name, call in calls.items()}
        for name, latency in interleaved(timers | {"its graph's replay": replay}, 300).items():
            print(f"  {name}: {latency}")
    if find_release().kind == "rtx":
        print("  Ultralytics can't run an engine of TensorRT-RTX.")
        return
    with tempfile.TemporaryDirectory() as folder:
        rival = YOLO(trtdsl.export_ultralytics(bare, f"{folder}/best.engine"), task="detect")
        times = race(20, 10, ours=lambda: ours(FRAME), theirs=lambda: rival(FRAME, verbose=False))
        print(f"  {times['ours']:.2f} ms, and Ultralytics with our plan {times['theirs']:.2f}")


def mask(_: str) -> None:
    model, shape = SUITE["Unet, ResNet-34"][0](), (1, 3, 512, 512)
    net = trtdsl.models.unet(model)
    ours = Predictor(net, size=512, mean=0.45, std=0.225, bgr=True, verify=False)
    graph, options = resolve(graph_of(net), shape, Options(verify=False, cache=False))
    parsed = engine_from_module(model, {"image": noise(shape, "float32")}, graph, options)

    def logits() -> torch.Tensor:
        x = torch.from_numpy(cv2.resize(FRAME, (512, 512))).cuda().flip(2).permute(2, 0, 1)
        return parsed((x[None] / 255 - 0.45) / 0.225)

    def by_opencv() -> Any:
        return cv2.resize(logits()[0].permute(1, 2, 0).cpu().numpy(), (1920, 1080)).argmax(2)

    def by_pytorch() -> Any:
        return F.interpolate(logits(), (1080, 1920), mode="bilinear").argmax(1).byte().cpu()

    times = race(5, 10, ours=lambda: ours(FRAME), opencv=by_opencv, pytorch=by_pytorch)
    print(
        f"A mask ({(ours(FRAME).mask == by_opencv()).mean():.1%} alike): {times['ours']:.2f} ms, "
        f"and the parser's engine {times['opencv']:.2f} with OpenCV on both sides, or "
        f"{times['pytorch']:.2f} with PyTorch's resize on the GPU"
    )


def folder(checkpoint: str) -> None:
    ours, theirs = detectors(checkpoint)
    files = [cv2.imencode(".jpg", np.roll(FRAME, 9 * n, 1))[1].tobytes() for n in range(20)]
    with tempfile.TemporaryDirectory() as path:
        for index in range(2000):
            Path(path, f"{index:04}.jpg").write_bytes(files[index % 20])
        rate(lambda: ours.stream(f"{path}/00*"))
        rates = rate(lambda: ours.stream(path)), rate(lambda: theirs(f"{path}/00*", stream=True))
    where = "the GPU" if decoder_for(0) else "the CPU"
    print(
        f"JPEG files, decoded on {where}: {rates[0]:.0f} a second, and Ultralytics {rates[1]:.0f}"
    )


def video(checkpoint: str) -> None:
    for grain in (0, 10):
        _video(detectors(checkpoint)[0], grain)


def _video(ours: Predictor, grain: int) -> None:
    """The picture pans, with noise of up to `grain` levels as from a camera."""

    def decoded() -> Iterable[Any]:
        with av.open(str(path)) as file:
            file.streams.video[0].thread_type = "AUTO"
            yield from file.decode(video=0)

    specks = np.random.default_rng(0).integers(0, 2 * grain + 1, (1180, 1920, 1), np.uint8)
    picture = FRAME[..., ::-1].clip(0, 255 - 2 * grain)
    with tempfile.TemporaryDirectory() as folder:
        frames = (np.roll(picture, 5 * n, 1) + specks[37 * n % 100 :][:1080] for n in range(100))
        with (
            av.open(str(write_video(Path(folder, "short.mp4"), frames, crf=23))) as short,
            av.open(str(path := Path(folder, "long.mp4")), "w") as long,
        ):
            stream = long.add_stream_from_template(given := short.streams.video[0])
            for turn in range(20):
                short.seek(0)
                for packet in (each for each in short.demux(given) if each.dts is not None):
                    packet.pts += (shift := round(4 * turn / given.time_base))
                    packet.dts += shift
                    packet.stream = stream
                    long.mux(packet)
        rate(lambda: ours.stream(Path(folder, "short.mp4")))
        rates = rate(lambda: ours.stream(path)), rate(decoded)
        megabits = path.stat().st_size * 8 / 80e6
    print(
        f"H.264 at {megabits:.1f} Mbit/s: {rates[0]:.0f} frames a second, and the decoder alone "
        f"{rates[1]:.0f}"
    )


def volume(_: str) -> None:
    sliding = importlib.import_module("monai.inferers").sliding_window_inference
    make, shape = WIDER["nnU-Net 3D"]
    model, x = make(), noise((1, 1, 256, 384, 384), "float32")
    engine = trtdsl.models.unet(model).build_engine(shape, verify=False)
    bell = torch.exp(-0.5 * ((torch.arange(128, device="cuda") - 63.5) / 16) ** 2)
    weights = bell[:, None, None] * bell[:, None] * bell  # MONAI's own, without its floor of 1e-3

    @torch.no_grad()
    def theirs(dtype: torch.dtype = torch.half) -> Any:
        given, predict = torch.from_numpy(x).cuda(), model.to("cuda", dtype)
        y = sliding(
            given, 128, 1, lambda tile: predict(tile.to(dtype)), 0.5, roi_weight_map=weights
        )
        return y.cpu().numpy()

    def ours(budget: int | None = None) -> Any:
        return run_tiled(engine, x, overlap=0.5, memory_budget=budget)

    wanted = theirs(torch.float).argmax(1)
    for name, ms in race(1, 1, trtdsl=ours, MONAI=theirs).items():
        alike = ((ours if name == "trtdsl" else theirs)().argmax(1) == wanted).mean()
        print(f"A volume by {name}: {ms:.0f} ms, with {alike:.2%} of MONAI's labels in FP32")
    free, start = torch.cuda.mem_get_info()[0], time.perf_counter()
    ours(150_000_000)
    seconds, kept = time.perf_counter() - start, free - torch.cuda.mem_get_info()[0]
    print(f"  In a quarter of its memory: {1000 * seconds:.0f} ms, leaving {kept >> 20} MiB more")


def memory(checkpoint: str) -> None:
    ours, frame = detectors(checkpoint)[0], torch.from_numpy(FRAME).pin_memory()
    for index, _ in enumerate(ours.stream(frame for _ in range(100_000)), 1):
        if index in (5_000, 50_000, 100_000):
            free, total = torch.cuda.mem_get_info()
            host = psutil.Process().memory_info().rss
            print(f"After {index:,} frames: {host >> 20} MiB, and {total - free >> 20} on the GPU")


if __name__ == "__main__":
    print(machine())
    for part in (boxes, mask, folder, video, volume, memory):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            part(sys.argv[1])
