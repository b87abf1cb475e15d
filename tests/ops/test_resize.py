"""ops.resize against the onnx package's conformance cases and its reference implementation."""

import functools
import itertools

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tests.support.checks import network, run_poisoned
from trtdsl import ops

_NAMES = {
    "coordinate_transformation_mode": "coordinates",
    "nearest_mode": "rounding",
    "cubic_coeff_a": "cubic_coeff",
    "keep_aspect_ratio_policy": "keep_aspect",
}


@functools.cache
def conformance_cases():
    from onnx.backend.test.case import node

    node._TargetOpType = "Resize"
    __import__("onnx.backend.test.case.node.resize")
    return {case.name: case for case in node._NodeTestCases if case.name.startswith("test_resize")}


def translate(name):
    case = conformance_cases()[name]
    (node,), (inputs, (expected,)) = case.model.graph.node, case.data_sets[0]
    given = dict(zip(filter(None, node.input), inputs, strict=True))
    arguments = {}
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        value = value.decode() if isinstance(value, bytes) else value
        arguments[_NAMES.get(attribute.name, attribute.name)] = value
    order = np.argsort(arguments.pop("axes", range(4)))
    role, target = ("size", "sizes") if "sizes" in given else ("scale_factor", "scales")
    arguments[role] = given[target][order][-2:].tolist()
    if "roi" in given:
        arguments["roi"] = given["roi"].reshape(2, -1)[:, order][:, -2:].ravel().tolist()
    x = given["X"]
    shape = x.shape if "keep_aspect" in arguments else (1, 1, "h", "w")
    return network(lambda x: ops.resize(x, **arguments), shape), x, expected


CASES = list(conformance_cases())


def test_the_cases_are_found():
    assert len(CASES) >= 39


@pytest.mark.parametrize("name", CASES)
def test_conformance(name):
    net, x, expected = translate(name)
    np.testing.assert_allclose(net.evaluate(x), expected, atol=2e-5, strict=True)
    assert net.build_engine(x.shape, verify=False).outputs["out0"].shape == expected.shape


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_conformance_on_the_gpu(name, dynamic):
    net, x, expected = translate(name)
    engine = net.build_engine(None if dynamic else x.shape, "fp32", verify=False)
    np.testing.assert_allclose(*run_poisoned(engine, x), expected, atol=2e-5, strict=True)


@pytest.mark.parametrize(
    ("mode", "coordinates", "size"),
    list(
        itertools.product(
            ["nearest", "linear", "cubic"],
            ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"],
            [(13, 4), (3, 17)],
        )
    ),
)
def test_against_the_reference_implementation(mode, coordinates, size):
    x = np.random.default_rng(0).random((1, 2, 7, 6), np.float32)
    node = onnx.helper.make_node(
        "Resize", ["x", "", "", "n"], ["y"], mode=mode, coordinate_transformation_mode=coordinates
    )
    (expected,) = ReferenceEvaluator(node).run(None, {"x": x, "n": np.array([1, 2, *size])})
    net = network(lambda x: ops.resize(x, size, mode=mode, coordinates=coordinates), x.shape)
    np.testing.assert_allclose(net.evaluate(x), expected, atol=1e-5)


def test_tensorflows_nearest_is_pytorchs_nearest_exact():
    x = np.arange(26, dtype=np.float32).reshape(1, 1, 26)
    ours = network(
        lambda x: ops.resize(x, 64, coordinates="tf_half_pixel_for_nn", rounding="floor"), x.shape
    )
    theirs = network(lambda x: ops.interpolate(x, 64, mode="nearest-exact"), x.shape)
    np.testing.assert_array_equal(ours.evaluate(x), theirs.evaluate(x))
