"""Any model on scientific files: their values get to it whole, and results get their geometry."""

import json

import numpy as np
import pytest
import tifffile
import torch
import torch.nn.functional as F
from PIL import Image

from tests.support.checks import network
from trtdsl import ops

RANDOM = np.random.default_rng(0)
STACK = RANDOM.integers(40000, 40003, (5, 6, 18, 20)).astype(np.uint16)
"""Five channels of six slices, whose values are all the same in 8 bits."""


def model(function, channels, dimensions=2, **metadata):
    net = network(function, ("n", channels, *"dhw"[-dimensions:]))
    net.metadata |= metadata
    net.save("model.safetensors")
    return "model.safetensors"


def above(dimensions=2):
    return model(lambda x: 40001.5 - x, 1, dimensions)


@pytest.fixture
def predict(cli, no_gpu):
    return lambda *arguments, **status: cli("predict", *arguments, **status)


@pytest.mark.parametrize(
    ("order", "options"),
    [
        ((0, 1, 2, 3), {}),
        ((1, 2, 3, 0), {}),
        ((1, 2, 3, 0), {"photometric": "minisblack", "planarconfig": "contig", "metadata": None}),
        ((1, 0, 2, 3), {"imagej": True, "metadata": {"axes": "ZCYX"}}),
        ((0, 1, 2, 3), {"ome": True, "metadata": {"axes": "CZYX"}, "compression": "zlib"}),
        ((0, 1, 2, 3), {"byteorder": ">", "bigtiff": True}),
    ],
)
@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_tiff_of_many_channels_and_pages(order, options, dimensions, predict):
    tifffile.imwrite("a.TIF", STACK.transpose(order), **options)
    tie_breaks = np.arange(5, dtype="f").reshape(5, *[1] * dimensions) / 8
    net = model(lambda x: x - 40000 - tie_breaks, 5, dimensions, task="semantic")
    predict(net, "a.TIF")
    np.testing.assert_array_equal(tifffile.imread("out/a.mask.tif"), STACK.argmax(0))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_other_types_and_pages_that_were_appended(dtype, predict):
    for page in STACK[0]:
        tifffile.imwrite("a.tif", page.astype(dtype), append=True)
    assert "the file's own values, with no mean or std" in predict(above(), "a.tif")
    np.testing.assert_array_equal(tifffile.imread("out/a.mask.tif"), STACK[0] < 40002)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bits_are_kept_if_asked(name, predict):
    Image.fromarray(STACK[0, 0]).save(name, dpi=(254, 508))
    predict(above(), name, "--frame", "raw=yes")
    mask = Image.open(f"out/a.mask{name[1:]}")
    np.testing.assert_array_equal(mask, STACK[0, 0] < 40002)
    assert mask.info["dpi"] == pytest.approx((254, 508))


def test_a_tiffs_geometry(predict):
    values, geo = STACK[0].astype("f"), [(33550, "d", 3, (10, 10, 0)), (34737, "s", 0, "WGS 84|")]
    scale = {"axes": "ZYX", "spacing": 2.5, "unit": "um"}
    tifffile.imwrite("j.tif", values, imagej=True, resolution=(4, 8), metadata=scale)
    tifffile.imwrite("o.ome.tif", values, metadata={"axes": "ZYX", "PhysicalSizeZ": 2.5})
    tifffile.imwrite("g.tif", values[0], extratags=geo)
    predict(above(), ".")
    with tifffile.TiffFile("out/j.mask.tif") as file:
        assert file.imagej_metadata.items() >= {"spacing": 2.5, "unit": "um", "slices": 6}.items()
        assert file.pages.first.resolution == (4, 8)
    with tifffile.TiffFile("out/o.mask.ome.tif") as file:
        assert ('PhysicalSizeZ="2.5"' in file.ome_metadata, file.series[0].axes) == (True, "ZYX")
    with tifffile.TiffFile("out/g.mask.tif") as file:
        assert [file.pages.first.tags[code].value for code, *_ in geo] == [(10, 10, 0), "WGS 84|"]
    assert "[3/3]" in predict(above(), ".")


@pytest.mark.parametrize(("kind", "name"), [("Nifti1Image", "a.nii.gz"), ("Nifti2Image", "a.nii")])
@pytest.mark.parametrize("dimensions", [2, 3])
def test_nifti_goes_to_the_model_as_nibabel_gives_it(kind, name, dimensions, predict):
    nibabel = pytest.importorskip("nibabel")
    affine = np.array([[0, -0.5, 0, 7], [0.75, 0, 0, -3], [0, 0.125, 3, 1], [0, 0, 0, 1]])
    image = getattr(nibabel, kind)(RANDOM.normal(500, 99, (9, 8, 7, 2)), affine, dtype=np.int16)
    image.set_qform(np.diag([0.75, 0.5, 3, 1]), "scanner")
    nibabel.save(image, name)
    weight = RANDOM.normal(size=(3, 2, *[3] * dimensions)).astype("f")
    conv = f"conv{dimensions}d"
    predict(model(lambda x: getattr(ops, conv)(x, weight, padding=1), 2, dimensions), name)

    given, mask = nibabel.load(name), nibabel.load(f"out/a.mask{name[1:]}")
    x = torch.tensor(given.get_fdata()).float().movedim(3, 0)
    x = x[None] if dimensions == 3 else x.movedim(3, 0)
    labels = getattr(F, conv)(x, torch.tensor(weight), padding=1).argmax(1)
    np.testing.assert_array_equal(
        mask.dataobj, labels[0] if dimensions == 3 else labels.movedim(0, 2)
    )
    assert (type(mask), mask.get_data_dtype()) == (type(given), np.uint8)
    for form in ("get_qform", "get_sform"):
        np.testing.assert_equal(getattr(mask, form)(coded=True), getattr(given, form)(coded=True))


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_new_image_in_tiles(on_gpu, dimensions, cli, request):
    if not on_gpu:
        request.getfixturevalue("no_gpu")
    np.save("a.npy", values := np.moveaxis(STACK, 0, -1).astype("f") - 40000)
    flags = ["task=image", "normalize=zscore", "tile=16"]
    cli("predict", model(ops.tanh, 5, dimensions), "a.npy", *(f"--frame={x}" for x in flags))
    mean, std = values.mean((0, 1, 2)), values.std((0, 1, 2))
    expected = np.tanh((values - mean) / std) * std + mean
    np.testing.assert_allclose(np.load("out/a.result.npy"), expected, atol=5e-3 if on_gpu else 1e-4)


def test_the_record_of_a_mask(predict, tmp_path):
    np.save("a.npy", np.array([[0, 10], [30, 40]]))
    flags = "--frame", "mean=20", "--frame", "std=2", "--frame", "threshold=0.9999"
    assert "mean=20 std=2" in predict(model(ops.sigmoid, 1), "a.npy", *flags, "--frame=names=cell")
    assert json.loads((tmp_path / "out/a.mask.npy.json").read_text())["classes"] == [
        {"label": 0, "name": "background", "voxels": 3, "share": 0.75},
        {"label": 1, "name": "cell", "voxels": 1, "share": 0.25},
    ]


def test_axes_that_cannot_be_told(predict):
    np.save("a.npy", values := RANDOM.random((5, 8, 5)))
    net = model(ops.neg, 5, task="semantic")
    assert "--frame axes=cyx" in predict(net, "a.npy", status=1)
    assert "doesn't describe" in predict(net, "a.npy", "--frame", "axes=yyx", status=1)
    predict(net, "a.npy", "--frame", "axes=YXC")
    np.testing.assert_array_equal(np.load("out/a.mask.npy"), values.argmin(2))


@pytest.mark.parametrize(
    ("values", "flags", "message"),
    [
        (np.array([[{}]]), [], "can't be read"),
        (np.ones((4, 4), complex), [], "holds complex128"),
        (np.ones(4), [], "Give an image or a volume"),
        (np.full((4, 4), 1e300), [], "16 of the values are NaN or infinite"),
        (np.eye(4), [], "as a denoiser does"),
        (np.eye(4), ["--frame", "axes=cy"], "doesn't describe"),
        (np.eye(4), ["--frame", "size=64"], "no option 'size'"),
        (np.eye(4), ["--frame", "std=0"], "std must not be 0"),
        (np.eye(4), ["--frame", "mean=1,2"], "mean must be one number"),
        (np.eye(4), ["--frame", "tile=big"], "tile"),
        (np.eye(4), ["--frame", "task=detect"], "convert them to 8-bit"),
        (np.eye(4), ["--save", "yolo"], "for detectors"),
    ],
)
def test_refusals(values, flags, message, predict):
    np.save("a.npy", values)
    assert message in predict(model(ops.relu, 1), "a.npy", *flags, status=1)
