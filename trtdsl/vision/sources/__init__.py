"""Where frames come from: arrays, files, folders, globs, videos, cameras and streams."""

import glob
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.files import read_file
from trtdsl.vision.images import has_image_ending, image_files
from trtdsl.vision.sources.frame import Frame, Reading
from trtdsl.vision.sources.photos import Photos
from trtdsl.vision.sources.video import is_live, is_video, video_frames


def frames_of(source: Any, reading: Reading) -> Iterator[Frame]:
    if isinstance(source, int | str | os.PathLike):
        if is_live(source):
            return video_frames(source)
        return _in_files(_files(Path(str(source))), reading)
    if not isinstance(source, Iterable):
        raise TrtDslError(f"Give a folder, a video or some images, not {type(source).__name__}.")
    return _in_iterable(iter(source), reading)


def matching(pattern: Path) -> list[Path]:
    """The images and videos that a glob names. A path that exists is no pattern."""
    if pattern.exists() or glob.escape(str(pattern)) == str(pattern):
        return [pattern]
    paths = map(Path, sorted(glob.glob(str(pattern), recursive=True)))
    return [path for path in paths if path.is_file() and (has_image_ending(path) or is_video(path))]


def _files(path: Path) -> list[Path]:
    if not (paths := image_files(path) if path.is_dir() else matching(path)):
        raise TrtDslError(f"There are no images in {path}. Check the path.")
    if paths == [path]:
        read_file(path, 0)
    return paths


def _in_files(paths: Iterable[Path], reading: Reading) -> Iterator[Frame]:
    for are_videos, run in itertools.groupby(paths, is_video):
        if are_videos:
            yield from itertools.chain.from_iterable(map(video_frames, run))
        else:
            yield from Photos(reading, is_folder=True).frames(list(run))


def _in_iterable(images: Iterator[Any], reading: Reading) -> Iterator[Frame]:
    """Files are read far ahead. Arrays may be a camera's, so are not."""
    photos = Photos(reading)
    for first in itertools.islice(images, 1):
        every = itertools.chain([first], images)
        is_file = isinstance(first, str | os.PathLike)
        yield from photos.frames(every) if is_file else map(photos.frame, every)
