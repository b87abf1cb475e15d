"""Photos as people have them."""

import sys

import cv2
import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image

from trtdsl import TrtDslError, TrtDslWarning
from trtdsl.vision import images, read_image

PHOTO = skimage.data.astronaut()[:96:2, 192:320:2]
GREY = np.array(Image.fromarray(PHOTO).convert("L"))


def as_rgb(grey):
    return np.stack([grey] * 3, 2)


@pytest.mark.parametrize(
    ("name", "image", "wanted", "tolerance"),
    [
        ("grey.png", Image.fromarray(GREY), as_rgb(GREY), 0),
        ("palette.GIF", Image.fromarray(PHOTO).quantize(), PHOTO, 4),
        ("opaque é.png", Image.fromarray(PHOTO).convert("RGBA"), PHOTO, 0),
        ("clear.png", Image.new("RGBA", (64, 48), (9, 9, 9, 0)), np.full_like(PHOTO, 255), 0),
        ("print.JPG", Image.fromarray(PHOTO).convert("CMYK"), PHOTO, 8),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), as_rgb(GREY), 0),
        ("deep.tiff", Image.fromarray(GREY.astype(np.uint16) * 257), as_rgb(GREY), 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_modes(tmp_path, name, image, wanted, tolerance):
    image.save(tmp_path / name)
    result = read_image(tmp_path / name)
    assert result.dtype == np.uint8
    assert np.abs(result.astype(int) - wanted).mean() <= tolerance


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PHOTO)).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "turned.png"), PHOTO)


def test_arrays():
    for array in (GREY, GREY[..., None], GREY.astype(np.uint16) * 257):
        np.testing.assert_array_equal(read_image(array), as_rgb(GREY))
    for array in (PHOTO / 255, PHOTO.transpose(2, 0, 1), PHOTO[:0]):
        with pytest.raises(TrtDslError, match="An image must be"):
            read_image(array)


def test_a_broken_file(tmp_path):
    Image.fromarray(PHOTO).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(TrtDslError, match=r"cut\.jpg is no image"):
        read_image(path)


TURNS = {2: np.fliplr, 3: lambda x: np.rot90(x, 2), 5: lambda x: x.swapaxes(0, 1), 6: np.rot90}
"""What is stored, for each orientation."""


@pytest.mark.parametrize("orientation", TURNS)
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("kind", ["grey", "deep grey", "rgb", "deep rgb", "rgba", "deep rgba"])
def test_a_turned_tiff(tmp_path, orientation, compression, kind):
    opaque = np.dstack([PHOTO, np.full_like(GREY, 255)])
    stored = TURNS[orientation]({"grey": GREY, "rgb": PHOTO, "rgba": opaque}[kind.split()[-1]])
    stored = stored.astype(np.uint16) * 257 if "deep" in kind else stored
    tags = [(274, 3, 1, orientation)]
    tifffile.imwrite(path := tmp_path / "a.tif", stored, compression=compression, extratags=tags)
    with Image.open(path) as opened:
        for source in (path, opened):
            wanted = as_rgb(GREY) if "grey" in kind else PHOTO
            np.testing.assert_array_equal(read_image(source), wanted)


def in_bits(pixels, bits):
    return np.round(pixels / 255 * (2**bits - 1)).astype(np.uint16)


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("name", ["grey.png", "rgb.png", "grey.tif", "rgb.tif", "rgb array"])
def test_fewer_bits_in_words_of_16(tmp_path, bits, name):
    source = in_bits(GREY if "grey" in name else PHOTO, bits)
    if "." in name:
        cv2.imwrite(tmp_path / name, source if "grey" in name else source[..., ::-1])
        source = tmp_path / name
    wanted = as_rgb(GREY) if "grey" in name else PHOTO
    with pytest.warns(TrtDslWarning, match=f"taken to have {bits} bits"):
        np.testing.assert_array_equal(read_image(source), wanted)
    np.testing.assert_array_equal(read_image(source, bits=bits), wanted)
    np.testing.assert_allclose(read_image(source, bits=16), wanted / 2 ** (16 - bits), atol=0.6)
    with pytest.raises(TrtDslError, match="over 8 bits"):
        read_image(source, bits=8)


def test_what_a_deep_tiff_states(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, in_bits(GREY // 8, 12), extratags=[(281, 3, 1, 4095)])
    np.testing.assert_array_equal(read_image(path), as_rgb(GREY // 8))
    tifffile.imwrite(path, ~in_bits(GREY, 16), photometric="miniswhite")
    np.testing.assert_array_equal(read_image(path), as_rgb(GREY))
    tifffile.imwrite(path, GREY.astype(np.int16) - 1000)
    with pytest.raises(TrtDslError, match="outside 0 to 65,535"):
        read_image(path)
    planes = in_bits(PHOTO, 16).transpose(2, 0, 1)
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")
    with pytest.raises(TrtDslError, match="separate planes"):
        read_image(path)


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png"])
def test_pages(tmp_path, name):
    first, *rest = pages = [Image.fromarray(GREY // n) for n in range(1, 9)]
    first.save(tmp_path / name, save_all=True, append_images=rest)
    with pytest.raises(TrtDslError, match="8 pages"):
        read_image(tmp_path / name)
    wanted = [as_rgb(np.array(page)) for page in pages]
    np.testing.assert_array_equal(list(images.read_pages(tmp_path / name)), wanted)


def test_deep_pages_are_scaled_alike(tmp_path):
    pages = [PHOTO // 16, PHOTO]
    tifffile.imwrite(tmp_path / "a.tif", in_bits(np.stack(pages), 12), photometric="rgb")
    with pytest.warns(TrtDslWarning, match="12 bits"):
        np.testing.assert_array_equal(list(images.read_pages(tmp_path / "a.tif")), pages)


def test_a_thumbnail_is_no_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(PHOTO[::4, ::4], subfiletype=1)
        file.write(PHOTO)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), PHOTO)


def test_heic(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.fromarray(PHOTO)).save(tmp_path / "a.HEIC", quality=95)
    assert np.abs(read_image(*images.image_files(tmp_path)).astype(int) - PHOTO).mean() < 4


def test_heic_with_no_reader(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(20))
    with pytest.raises(TrtDslError, match="pip install pillow-heif"):
        read_image(*images.image_files(tmp_path))
