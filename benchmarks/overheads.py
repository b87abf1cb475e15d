"""What a call and a cold start cost beside the engine's own work: python -m benchmarks.overheads"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx  # noqa: F401
import torch
import torch.onnx
import ultralytics.nn.tasks  # noqa: F401

import trtdsl
from benchmarks.suite import SUITE
from trtdsl.backend.release import find_release
from trtdsl.compare.parser import engine_from_module
from trtdsl.compile.options import Options
from trtdsl.compile.pipeline import resolve
from trtdsl.engine import executor_of
from trtdsl.network import graph_of
from trtdsl.runtime.timing import graph_replay, host_clock, interleaved

IMAGE = np.zeros((1, 3, 640, 640), np.float32)
CALLS = 100


def call_overhead(checkpoint: Path) -> None:
    engine = trtdsl.models.load(checkpoint).build_engine(IMAGE.shape, verify=False)
    x = torch.from_numpy(IMAGE).cuda()

    def calls() -> None:
        for _ in range(CALLS):
            engine(x)
        torch.cuda.synchronize()

    with graph_replay(executor_of(engine), {"image": IMAGE}) as replay:
        many, bare = interleaved({"calls": host_clock(calls), "bare": replay}, 20).values()
    each = many.median / CALLS
    print(f"Calls in a row take {each:.3f} ms each, {each / bare.median:.2f}× the graph's replay")


def ours(checkpoint: Path) -> float:
    find_release()
    start = time.perf_counter()
    trtdsl.models.load(checkpoint).build_engine(IMAGE.shape, verify=False)(IMAGE)
    return time.perf_counter() - start


def exported(checkpoint: Path) -> float:
    graph, options = resolve(
        graph_of(trtdsl.models.load(checkpoint)), IMAGE.shape, Options(verify=False, cache=False)
    )
    start = time.perf_counter()
    model = torch.load(checkpoint, weights_only=False)
    engine_from_module(model, {"image": IMAGE}, graph, options)(IMAGE)
    return time.perf_counter() - start


def cold(way: Callable[[Path], float], checkpoint: Path) -> float:
    """In a new process, with empty caches. Imports are left out of both ways."""
    os.environ["TRTDSL_CACHE"] = os.environ["CUDA_CACHE_PATH"] = f"{checkpoint}.{way.__name__}"
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(way, [checkpoint])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        torch.save(SUITE["YOLOv8n"][0](), checkpoint := Path(folder, "yolov8n.pt"))
        a, b = cold(ours, checkpoint), cold(exported, checkpoint)
        print(f"Checkpoint to first result: {a:.1f} s against {b:.1f} s, {b / a:.2f}×")
        call_overhead(checkpoint)


if __name__ == "__main__":
    main()
