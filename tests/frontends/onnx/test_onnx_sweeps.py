"""Seeded nodes of the operators with the most attributes, held to ONNX Runtime."""

import random

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.frontends.onnx.support import by_onnx_runtime, noise, one_node, saved
from tests.support.checks import as_built, run_poisoned
from trtdsl import TrtDslWarning, from_onnx

COORDINATES = [
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SEEDS = [range(60), pytest.param(range(60, 1500), marks=pytest.mark.slow)]


def named(shape, rng, dims):
    """Half of the files have named sizes."""
    is_dynamic = rng.random() < 0.5
    return [f"s{dim}" if is_dynamic and dim in dims else size for dim, size in enumerate(shape)]


def resize(rng):
    mode, coordinates = rng.choice(["nearest", "linear", "cubic"]), rng.choice(COORDINATES)
    mode = "nearest" if coordinates == "tf_half_pixel_for_nn" else mode
    rank, dims = rng.choice(
        [(4, [2, 3])] * 3 + [(4, [1, 2]), (3, [2]), (5, [2, 3, 4]), (2, [0, 1])]
    )
    if "symmetric" in coordinates and mode == "cubic":  # as ONNX Runtime has it
        rank, dims = 4, [2, 3]
    shape = [rng.randint(2, 9) for _ in range(rank)]
    how = {"mode": mode, "coordinate_transformation_mode": coordinates}
    how["nearest_mode"] = "floor" if "nn" in coordinates else rng.choice(ROUNDINGS)
    if mode != "nearest":
        how |= {"antialias": int(rng.random() < 0.2), "exclude_outside": int(rng.random() < 0.2)}
        how["exclude_outside"] &= mode == "cubic" or "symmetric" not in coordinates
        how["cubic_coeff_a"] = rng.choice([-0.75, -0.5])
    roi = scales = sizes = None
    if coordinates == "tf_crop_and_resize":
        starts = [rng.choice([0, 0.25, -0.125]) if d in dims else 0 for d in range(rank)]
        ends = [rng.choice([1, 0.75, 1.25]) if d in dims else 1 for d in range(rank)]
        roi, how["extrapolation_value"] = np.float32(starts + ends), 7.0
    if roi is not None or rng.random() < 0.5:
        pairs = enumerate(shape)
        sizes = np.array([rng.choice([1, 2 * n, 5, 12]) if d in dims else n for d, n in pairs])
    else:
        choices = rng.choice([[2], [3], [0.5, 0.75, 1.5, 2, 2.25]])
        scales = np.float32([rng.choice(choices) if dim in dims else 1 for dim in range(rank)])
    opset = 11 if "nn" in coordinates else 19
    if opset == 11:
        roi, scales = np.float32([]), np.float32([]) if scales is None else scales
    return one_node("Resize", named(shape, rng, dims), [roi, scales, sizes], opset, **how), shape


def upsample(rng):
    shape = [1, 2, rng.randint(2, 9), rng.randint(2, 9)]
    kind, opset, more = rng.choice([("Upsample", 9, []), ("Resize", 10, [0.5, 0.75])])
    scales = np.float32([1, 1, *(rng.choice([1, 1.5, 2, 3, *more]) for _ in range(2))])
    mode = rng.choice(["nearest", "linear"])
    return one_node(kind, named(shape, rng, [2, 3]), [scales], opset, mode=mode), shape


def windowed(rng):
    kind = rng.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    rank = rng.choice([1, 2, 2, 3])
    shape = [2, 4, *(rng.randint(7, 11) for _ in range(rank))]
    kernel = [rng.randint(1, 4) for _ in range(rank)]
    how = {"kernel_shape": kernel, "strides": [rng.randint(1, min(k, 3)) for k in kernel]}
    if rng.random() < 0.35:
        how["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        how["pads"] = [rng.randrange(k) for k in kernel * 2]
        how["dilations"] = [rng.choice([1, 1, 2]) for _ in kernel]
        how |= {"ceil_mode": rng.randint(0, 1)} if "Pool" in kind else {}
    if kind == "AveragePool":
        how["count_include_pad"] = rng.randint(0, 1)
    if kind == "ConvTranspose" and "pads" in how:
        how["output_padding"] = [rng.randrange(step) for step in how["strides"]]
    constants = []
    if "Conv" in kind:
        how["group"] = groups = rng.choice([1, 2])
        constants = [noise(4, 4 // groups, *kernel), noise(4)]
    return one_node(kind, named(shape, rng, range(2, 5)), constants, **how), shape


def pad(rng):
    shape = [rng.randint(4, 6) for _ in range(rng.randint(1, 5))]
    mode = rng.choice(["constant", "reflect", "edge", "wrap"])
    dims = rng.choice([range(len(shape)), range(2, len(shape)), range(1, len(shape) - 1)])
    least = -1 if mode == "constant" else 0
    pads = np.array([rng.randint(least, 3) * (dim in dims) for dim in [*range(len(shape))] * 2])
    return one_node("Pad", named(shape, rng, dims), [pads, np.float32(1.5)], mode=mode), shape


def slices(rng):
    shape, step = [3, 9], rng.choice([1, 2, -1, -3])
    ends = [rng.choice([0, 2, -7, -99, -(2**63)]), rng.choice([5, -2, 99, 2**31 - 1, 2**63 - 1])]
    constants = [np.array([n]) for n in (*ends[:: 1 if step > 0 else -1], -1, step)]
    sizes = shape if -99 in ends else named(shape, rng, [1])
    return one_node("Slice", sizes, constants), shape


def expected_for(model, path, x):
    """Mostly ONNX's reference for Resize, as ONNX Runtime lacks some forms, and rounds at ties.

    With half_pixel_symmetric it is the reference that rounds a whole coordinate the wrong way.
    """
    (node,) = model.graph.node
    is_symmetric = any(b"symmetric" in attribute.s for attribute in node.attribute)
    if node.op_type == "Resize" and model.opset_import[0].version == 19 and not is_symmetric:
        return ReferenceEvaluator(model).run(None, {"x": x})[0]
    return by_onnx_runtime(path, x)[0]


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("make", [resize, upsample, windowed, pad, slices])
def test_on_the_reference(make, seeds, tmp_path):
    for seed in seeds:
        model, shape = make(random.Random(seed))
        net, x = from_onnx(path := saved(model, tmp_path / "a.onnx")), noise(*shape)
        expected = expected_for(model, path, x)
        for form in (net, as_built(net, shape)):
            np.testing.assert_allclose(
                form.evaluate(x), expected, 1e-4, 2e-5, err_msg=f"seed {seed}", strict=True
            )


@pytest.mark.parametrize("make", [resize, upsample, windowed, pad, slices])
def test_they_build(make, tmp_path):
    for seed in range(5):
        model, shape = make(random.Random(seed))
        engine = from_onnx(path := saved(model, tmp_path / "a.onnx")).build_engine(shape)
        assert engine.outputs["y"].shape == expected_for(model, path, noise(*shape)).shape


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("make", [resize, upsample, windowed])
def test_on_the_gpu(make, seed, tmp_path):
    model, shape = make(random.Random(seed))
    path, x = saved(model, tmp_path / "a.onnx"), noise(*shape)
    engine = from_onnx(path).build_engine(shape, "fp32", tf32=False, verify=False)
    np.testing.assert_allclose(*run_poisoned(engine, x), expected_for(model, path, x), 1e-4, 2e-5)


@pytest.mark.parametrize("scale", [0.1, 0.3, 0.6, 0.7, 1 / 3, 1.1, 1.3, 45 / 23])
def test_a_scale_gives_onnx_runtimes_size(scale, tmp_path):
    for size in (10, 23, 30, 90, 170):
        model = one_node("Resize", [1, 1, size], [None, np.float32([1, 1, scale])], mode="linear")
        path, x = saved(model, tmp_path / "a.onnx"), noise(1, 1, size)
        np.testing.assert_allclose(
            from_onnx(path).evaluate(x), *by_onnx_runtime(path, x), atol=1e-4
        )


def test_a_scale_that_float32_rounds_unevenly_is_said(tmp_path):
    model = one_node("Resize", [1, 1, "w"], [None, np.float32([1, 1, 1.3])])
    with pytest.warns(TrtDslWarning, match=r"scales by 1\.3.*such as (\d+)") as caught:
        net = from_onnx(path := saved(model, tmp_path / "a.onnx"))
    x = noise(1, 1, int(str(caught[0].message).split("such as ")[1].split(",")[0]))
    assert abs(net.evaluate(x).size - by_onnx_runtime(path, x)[0].size) == 1


def test_a_nearest_tie_goes_as_the_definition_says(tmp_path):
    """From 26 to 22 pixels, float32 puts the twelfth just short of pixel 13."""
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    x = np.arange(26, dtype=np.float32).reshape(1, 1, 26)
    for size in (26, "w"):
        model = one_node("Resize", [1, 1, size], [None, None, np.array([1, 1, 22])], **how)
        net = from_onnx(saved(model, tmp_path / "a.onnx"))
        assert net.evaluate(x).ravel().tolist() == [i * 26 // 22 for i in range(22)]
