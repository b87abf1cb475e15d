"""Frame: an image where it lies, on the host or on the GPU, and in the layout that it came in."""

import functools
import io
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.errors import TrtDslError
from trtdsl.runtime.chain import Item
from trtdsl.runtime.cuda import find_gpu
from trtdsl.runtime.exchange import OnDevice, device_library, download, take_device
from trtdsl.vision.images import read_image
from trtdsl.vision.layouts import Layout, rgb_on_host
from trtdsl.vision.original import Original

RGB, BGR, GREY = map(Layout, ("rgb", "bgr", "grey"))


class Frame(NamedTuple):
    data: Item
    layout: Layout
    image: Original

    @staticmethod
    def of(rgb: Array, source: Any = None) -> "Frame":
        return Frame(rgb, RGB, Original.of(rgb, None if source is None else str(source)))


@dataclass(frozen=True)
class Reading:
    """How the caller's images are to be taken."""

    arrays: Layout
    bits: int | None
    device: int | None
    """The GPU on which an image may stay, if any."""

    def frame(self, image: Any) -> Frame:
        if isinstance(image, Frame):
            return image
        if isinstance(image, str | os.PathLike):
            return Frame.of(read_image(image, bits=self.bits), os.fspath(image))
        if isinstance(image, io.IOBase) or hasattr(image, "getbands"):  # which a Pillow image has
            return Frame.of(read_image(image, bits=self.bits))
        data: Array | OnDevice
        if self.device is not None and device_library(image) and _is_of_bytes(image):
            data = take_device("image", image, "uint8", find_gpu(self.device), None)
        else:
            data = to_numpy(image)
        layout = self._layout(data)
        if layout is None:
            data, layout = read_image(self._on_host(data), bits=self.bits), self.arrays
        if isinstance(data, np.ndarray) and data.ndim == 3 and data.strides[2] < 0:
            data, layout = data[..., ::-1], RGB if layout == BGR else BGR
        load = functools.partial(self._rgb, data, layout)
        return Frame(data, layout, Original(layout.size_of(data.shape), load))

    def _layout(self, data: Array | OnDevice) -> Layout | None:
        """None if it has to be converted first."""
        shape, is_bytes = data.shape, isinstance(data, OnDevice) or data.dtype == np.uint8
        if self.arrays.is_yuv:
            if not is_bytes or len(shape) != 2 or shape[0] % 3 or shape[1] % 2 or 0 in shape:
                raise TrtDslError(
                    f"An NV12 frame is (height * 3 / 2, width) in uint8, with an even height and "
                    f"width, not {shape}. For RGB, leave out nv12."
                )
            return self.arrays
        if not is_bytes or 0 in shape:
            return None
        return GREY if len(shape) == 2 else self.arrays if shape[2:] == (3,) else None

    def _on_host(self, data: Array | OnDevice) -> Array:
        if isinstance(data, OnDevice):
            return download(data, np.dtype(np.uint8), find_gpu(self.device or 0))
        return data

    def _rgb(self, data: Array | OnDevice, layout: Layout) -> Array:
        return rgb_on_host(self._on_host(data), layout)


def _is_of_bytes(image: Any) -> bool:
    return str(getattr(image, "dtype", "uint8")).endswith("uint8")
