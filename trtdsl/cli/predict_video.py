"""The part of `trtdsl predict` for a video, a camera or a stream."""

import json
import os
import re
from collections import Counter
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.cli.protection import Inputs
from trtdsl.errors import TrtDslError
from trtdsl.files import read_file
from trtdsl.runtime.overlap import overlapped
from trtdsl.vision import Predictor
from trtdsl.vision.original import original_of
from trtdsl.vision.results import Result
from trtdsl.vision.sources.video import Video, pyav

_START = b'{"frame": 0, "time": '
_TICK = Fraction(1, 90_000)
_BT709 = 1


def predict_videos(
    predictor: Predictor, sources: list[Any], output: Path, inputs: Inputs
) -> list[TrtDslError]:
    """Returns what went wrong."""
    errors, taken = [], Counter[str]()
    for source in sources:
        try:
            video = Video(source)
            name = re.sub(r"[^\w.]+", "-", video.name).strip("-.")[:100]
            name = name if video.is_live else Path(video.name).name
            taken[name.lower()] += 1
            stem = output / (f"{name}.{n}" if (n := taken[name.lower()]) > 1 else name)
            count = _write(predictor, video, stem, inputs)
            print(f"{video.name}: {count:,} frames -> {stem}.result.mp4")
        except TrtDslError as error:
            errors.append(error)
    return errors


def _write(predictor: Predictor, video: Video, stem: Path, inputs: Inputs) -> int:
    """The files are written as it goes, and closed whatever ends it, so that they always open."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    record, movie = Path(f"{stem}.jsonl"), Path(f"{stem}.result.mp4")
    inputs.check(record, movie)
    is_earlier = record.exists() and read_file(record, len(_START)) in (_START, b"")
    if taken := [path for path in (record, movie) if path.exists() and not is_earlier]:
        raise TrtDslError(f"{taken[0]} exists, and is no earlier result. Give another --output.")
    console, count = Console(stderr=True), 0
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, disable=not console.is_terminal, transient=True)
    drawn: Any = overlapped(_drawn, predictor.stream(video), min(os.cpu_count() or 1, 8))
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        with (
            record.open("w", 1, "utf-8") as lines,
            closing(_Movie(movie, video)) as writer,
            closing(drawn),
            bar,
        ):
            task = bar.add_task("Frames", total=video.length)
            for time, entry, picture in drawn:
                writer.add(picture, time)
                print(json.dumps({"frame": count, "time": round(time, 6)} | entry), file=lines)
                count += 1
                bar.advance(task)
    except OSError as error:
        raise TrtDslError(
            f"Can't write {movie}: {error.strerror}. Free some space or give another --output."
        ) from None
    if not count:
        raise TrtDslError(f"{video.name} has no frames that can be read. Copy it again.")
    return count


def _drawn(result: Result) -> tuple[float, dict[str, Any], Array]:
    height, width = original_of(result).size
    picture = np.asarray(result.draw().convert("RGB"))
    if picture.shape[0] % 2 or picture.shape[1] % 2:  # which H.264's 4:2:0 can't hold
        picture = np.pad(picture, [(0, n % 2) for n in (*picture.shape[:2], 0)], "edge")
    return result.time or 0.0, {"width": width, "height": height} | result.to_dict(), picture


class _Movie:
    """H.264 in MP4, with each frame at its own time."""

    def __init__(self, path: Path, like: Video) -> None:
        self._file = pyav().open(os.path.abspath(path), "w", format="mp4")
        self._stream = self._file.add_stream("h264", like.rate)
        self._stream.options = {"preset": "veryfast", "crf": "20"}
        self._stream.thread_type = "AUTO"
        codec = self._stream.codec_context
        codec.time_base = self._stream.time_base = _TICK
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        if like.pixel_aspect:
            codec.sample_aspect_ratio = like.pixel_aspect
        self._ticks: int | None = None

    def add(self, rgb: Array, time: float) -> None:
        stream, ticks = self._stream, round(time / _TICK)
        if self._ticks is None:
            stream.height, stream.width = rgb.shape[:2]
        frame = pyav().VideoFrame.from_ndarray(rgb, "rgb24")
        frame = frame.reformat(stream.width, stream.height, "yuv420p", dst_colorspace="ITU709")
        self._ticks = max(ticks, 0 if self._ticks is None else self._ticks + 1)
        frame.pts, frame.time_base = self._ticks, _TICK
        self._file.mux(stream.encode(frame))

    def close(self) -> None:
        with self._file:
            if self._ticks is not None:
                self._file.mux(self._stream.encode())
