"""Sample inputs for a network, from a folder of images or from arrays."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.files import PathLike
from trtdsl.graph.binding import by_name
from trtdsl.network import Network
from trtdsl.vision.frames import preparation
from trtdsl.vision.images import image_files, read_pages
from trtdsl.weights.modules import is_tensor

Data: TypeAlias = PathLike | Iterable[Any]


def samples_of(net: Network, data: Data, frames: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each item of `data` is an image's path, an array, or a tuple or dict of arrays."""
    items: Any = data
    if isinstance(data, str | os.PathLike):
        items = image_files(Path(data)) if os.path.isdir(data) else [data]
    elif is_tensor(data) or isinstance(data, Mapping):
        items = [data]
    prepare = None
    for item in items:
        if isinstance(item, str | os.PathLike):
            try:
                pages = [page[None] for page in read_pages(item, frames.get("bits"))]
            except TrtDslError as error:
                warn(f"An image is left out. {error}")
                continue
            if not net.metadata.get("frames"):
                prepare = prepare or preparation(net, frames)
                pages = list(map(prepare.evaluate, pages))
            yield from (by_name(net.inputs, [page], {}) for page in pages)
        elif frames:
            raise TrtDslError(f"{listing(list(frames))} goes with images, not with arrays.")
        else:
            yield by_name(net.inputs, item if isinstance(item, tuple | list) else [item], {})
