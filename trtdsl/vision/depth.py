"""Images of more than 8 bits: reading all of their bits, and scaling them to 8."""

import re
import sys
from typing import Any

import numpy as np

from trtdsl.arrays import Array
from trtdsl.errors import TrtDslError, warn

_BITS_PER_SAMPLE, _PHOTOMETRIC, _MAX_SAMPLE_VALUE, _PLANAR = 258, 262, 281, 284
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def check_bits(bits: Any) -> None:
    if bits is not None and not (isinstance(bits, int) and 8 <= bits <= 16):
        raise TrtDslError(f"bits must be a whole number from 8 to 16, not {bits!r}.")


def is_deep(image: Any) -> bool:
    """Whether `deep_pixels` is the way to read this Pillow image."""
    return image.mode.startswith("I") or has_deep_colours(image)


def has_deep_colours(image: Any) -> bool:
    """Only until the image is loaded."""
    if _tag(image, _BITS_PER_SAMPLE) == 16 and _tag(image, _PLANAR) == 2 and image.mode[0] != "I":
        raise TrtDslError("The TIFF has 16-bit colours in separate planes. Save it interleaved.")
    tiles = getattr(image, "tile", None) or ()
    return any(re.fullmatch(r"RGB[AX]?;16[BLN]", str(_arguments(tile)[0])) for tile in tiles)


def deep_pixels(image: Any) -> Array:
    """Upright. Pillow keeps a colour's high byte, so is told the other order to get the low one."""
    from PIL import Image, ImageOps

    if image.mode.startswith("I"):
        pixels = np.asarray(ImageOps.exif_transpose(image))
        if pixels.min() < 0 or pixels.max() > 65535:
            raise TrtDslError("The image has values outside 0 to 65,535. Scale it to uint8.")
        return pixels
    twin: Any = Image.open(image.fp)
    twin.seek(image.tell())
    for index, tile in enumerate(twin.tile):
        mode, *rest = _arguments(tile)
        mode = mode[:-1] + _OTHER_ORDER[mode[-1]]
        items = *tile[:3], (mode, *rest) if rest else mode
        twin.tile[index] = getattr(tile, "_make", tuple)(items)
    low, high = (np.asarray(ImageOps.exif_transpose(x), np.uint16) for x in (twin, image))
    return np.asarray(high * 256 + low)


def stated_bits(image: Any, pixels: Array) -> int | None:
    """The depth that a TIFF states, if that says more than that its words have 16 bits."""
    white = int(_tag(image, _MAX_SAMPLE_VALUE) or 0)
    if white >= max(brightest(pixels), 255) and not white & (white + 1):
        return min(white.bit_length(), 16)
    return 12 if _tag(image, _BITS_PER_SAMPLE) == 12 else None


def is_inverted(image: Any) -> bool:
    """Whether 0 is white. Pillow sees to that only in 8 bits."""
    return bool(_tag(image, _PHOTOMETRIC) == 0)


def brightest(pixels: Array) -> int:
    return int((pixels[..., :3] if pixels.ndim == 3 else pixels).max())


def guess_bits(largest: int) -> int:
    """Cameras put 10, 12 or 14 bits into words of 16, and most files don't say so."""
    bits = next(n for n in (8, 10, 12, 14, 16) if largest < 1 << n)
    if largest and bits < 16:
        warn(
            f"A 16-bit image has no value over {(1 << bits) - 1:,}, so is taken to have {bits} "
            "bits. To say how many it has, give bits, or --frame bits=16."
        )
    return bits


def to_eight_bits(pixels: Array, bits: int | None) -> Array:
    largest = brightest(pixels)
    white = (1 << (bits or guess_bits(largest))) - 1
    if largest > white:
        raise TrtDslError(f"The image has the value {largest:,}, so over {bits} bits. Give bits.")
    table = ((np.arange(65536).clip(0, white) * 255 + white // 2) // white).astype(np.uint8)
    return np.asarray(table[pixels])


def _tag(image: Any, number: int) -> Any:
    value = getattr(image, "tag_v2", {}).get(number)
    return max(value) if isinstance(value, tuple) else value


def _arguments(tile: Any) -> tuple[Any, ...]:
    return tile[3] if isinstance(tile[3], tuple) and tile[3] else (tile[3],)
