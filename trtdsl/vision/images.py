"""Reading photos as people have them."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trtdsl.arrays import Array, to_numpy
from trtdsl.errors import TrtDslError, TrtDslWarning
from trtdsl.files import read_file
from trtdsl.optional import is_installed, pip_install
from trtdsl.vision import depth

MAX_PIXELS = 2**28
_HEIF = (".heic", ".heif", ".hif")
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "MPO", "PNG", "PPM", "TIFF", "WEBP")
_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101


def read_image(source: Any, *, bits: int | None = None) -> Array:
    """A file, a Pillow image or an array, as upright RGB: (height, width, 3) in uint8.

    Transparency is laid over white. 16-bit values are scaled to 8 from `bits`: by default what the
    file states, or else 8, 10, 12, 14 or 16, by the largest value.
    """
    from PIL import Image

    depth.check_bits(bits)
    if isinstance(source, str | os.PathLike | io.IOBase):
        with _opened(source) as image:
            if len(pages := _pages(image)) > 1:
                raise TrtDslError(
                    f"The image has {len(pages)} pages. Use Predictor.pages, or open it with "
                    "Pillow and seek one."
                )
            image.seek(pages[0])
            return _from_pillow(image, bits)
    if isinstance(source, Image.Image):
        return _from_pillow(source, bits)
    array = to_numpy(source)
    if array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] == 3 and array.size:
        return array
    is_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if not is_image or not array.size or array.dtype.name not in ("uint8", "uint16"):
        raise TrtDslError(
            f"An image must be (height, width) or (height, width, 3 or 4), in uint8 or uint16, not "
            f"{array.shape} in {array.dtype}. Convert it."
        )
    array = depth.to_eight_bits(array, bits) if array.itemsize == 2 else array
    return _from_pillow(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array), None)


def read_pages(source: Any, bits: int | None = None) -> Iterator[Array]:
    """`read_image` of each page of a file. All are scaled alike."""
    with _opened(source) as image:
        pages, largest = _pages(image), 0
        for page in pages if len(pages) > 1 and bits is None else ():
            image.seek(page)
            if depth.is_deep(_checked(image)):
                pixels = depth.deep_pixels(image)
                if not depth.stated_bits(image, pixels):
                    largest = max(largest, depth.brightest(pixels))
    bits = depth.guess_bits(largest) if largest else bits
    with _opened(source) as image:
        for page in pages:
            image.seek(page)
            yield _from_pillow(image, bits)


def read_labels(source: Any) -> Array:
    """A mask, upright and with its values as they are. Those of a palette image are its indices."""
    from PIL import ImageOps

    with _opened(source) as image:
        values = np.array(ImageOps.exif_transpose(_checked(image)))
    if values.ndim == 3:
        colours = values[..., : 3 if values.shape[2] > 2 else 1]
        if (colours != colours[..., :1]).any():
            raise TrtDslError(
                f"{source} is in colours, which don't tell the classes. Save it as a palette or "
                "greyscale PNG of class numbers."
            )
        values = colours[..., 0]
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise TrtDslError(f"{source} has fractions. Save it as a PNG of class numbers.")
    return (values != 0).astype(np.uint8) if values.dtype == bool else values


def count_pages(source: Any) -> int:
    with _opened(source) as image:
        return len(_pages(image))


def image_files(folder: Path) -> list[Path]:
    """The images in a folder and under it, by their endings."""
    return [path for path in files_in(folder) if has_image_ending(path)]


def files_in(folder: Path) -> list[Path]:
    """Hidden ones are left out."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        p for p in paths if not any(n.startswith(".") for n in p.relative_to(folder).parts)
    )


def has_image_ending(path: Path) -> bool:
    from PIL import Image

    ending = path.suffix.lower()
    return ending in _HEIF or Image.registered_extensions().get(ending) in _FORMATS


@contextlib.contextmanager
def _opened(source: Any) -> Iterator[Any]:
    from PIL import Image

    is_path = not isinstance(source, io.IOBase)
    if not is_path:
        source.seek(0)
    head = read_file(source, 12) if is_path else source.read(12)
    label = source if is_path else "The file"
    if head[4:].startswith((b"ftyphe", b"ftypmif1", b"ftypmsf1")) and not _can_read_heif():
        raise TrtDslError(
            f"{label} is in HEIF, or HEIC. To read that: {pip_install('pillow-heif')}"
        )
    try:
        with Image.open(source) as image:
            yield image
    except (TrtDslError, TrtDslWarning):
        raise
    except Exception as error:  # Pillow's decoders raise many types
        raise TrtDslError(
            f"{label} is no image that can be read ({error}). Copy it again, or convert it."
        ) from None


def _can_read_heif() -> bool:
    if not is_installed("pillow_heif"):
        return False
    import pillow_heif

    pillow_heif.register_heif_opener()
    return True


def _pages(image: Any) -> list[int]:
    """A camera's previews and depth maps, and a TIFF's thumbnails, are no pages."""
    if image.format not in ("TIFF", "GIF", "PNG", "WEBP", "AVIF"):
        return [image.tell()]
    pages = list(range(getattr(image, "n_frames", 1)))
    if image.format != "TIFF" or len(pages) == 1:
        return pages

    def is_whole(page: int) -> bool:
        image.seek(page)
        return not image.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK

    return list(filter(is_whole, pages)) or pages


def _checked(image: Any) -> Any:
    if image.width * image.height > MAX_PIXELS:
        raise TrtDslError(f"The image has over {MAX_PIXELS:,} pixels. Cut it up, or give an array.")
    if image.format == "TIFF" and not depth.has_deep_colours(image):
        # Given a file's name, Pillow maps it into memory, and then scrambles a turned image.
        name, image.filename = image.filename, ""
        try:
            image.load()
        finally:
            image.filename = name
    return image


def _from_pillow(image: Any, bits: int | None) -> Array:
    from PIL import ExifTags, Image, ImageOps

    if depth.is_deep(_checked(image)):
        pixels = depth.deep_pixels(image)
        pixels = depth.to_eight_bits(pixels, bits or depth.stated_bits(image, pixels))
        image = Image.fromarray(~pixels if depth.is_inverted(image) else pixels)
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # or it would be copied for nothing
        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise TrtDslError("The image is in floating point, of unknown range. Scale it to uint8.")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
