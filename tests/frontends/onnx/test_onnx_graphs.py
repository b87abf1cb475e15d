"""Sizes, functions, branches, the options of from_onnx, and what it says when it can't go on."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.frontends.onnx.support import by_onnx_runtime, noise, one_node, parsed, saved
from tests.support.checks import ROOT, assert_close, through_source
from trtdsl import TrtDslError, TrtDslWarning, from_onnx, ops


@pytest.fixture
def write(tmp_path):
    return lambda *text, **constants: saved(parsed(*text, **constants), tmp_path / "a.onnx")


def kinds(net):
    return [layer.kind for layer in net.layers]


@pytest.mark.parametrize(
    "arithmetic",
    [
        "f = Cast<to=1>(s) g = Mul(f, half) h = Floor(g) t = Cast<to=7>(h)",
        "f = Cast<to=1>(s) g = Div(f, three) h = Ceil(g) t = Cast<to=7>(h)",
        "f = Cast<to=1>(s) g = Mul(f, fifths) t = Cast<to=7>(g)",
        "a = Sub(s, eight) b = Div(a, two) t = Add(b, eight)",
        "a = Mod(s, eight) b = Sub(eight, a) t = Add(s, b)",
        "a = Max(s, eight) b = Mul(eight, two) t = Min(a, b)",
        "a = ReduceProd(s) t = Concat<axis=0>(a, two)",
        "a = Neg(one) b = Equal(s, a) c = Where(b, one, s) t = Add(c, one)",
        "a, b = Split(s) t = Concat<axis=0>(b, a)",
    ],
)
def test_shape_arithmetic_needs_no_layers(arithmetic, write):
    path = write(
        f"""(float[n, 2, h, w] x) => (float[a, b, c, d] y) {{
            s = Shape<start=2>(x) lead = Shape<end=2>(x) {arithmetic}
            sizes = Concat<axis=0>(lead, t)
            y = Resize<mode="linear">(x, , , sizes) }}""",
        **{"half": 0.5, "three": 3.0, "fifths": 0.6, "one": [1], "two": [2], "eight": [8]},
    )
    net = from_onnx(path)
    assert [layer.name for layer in net.layers] == ["Y"]
    for size in ((5, 10), (7, 25), (16, 3)):
        assert_close(net.evaluate(x := noise(2, 2, *size)), by_onnx_runtime(path, x))


def test_other_arithmetic_on_sizes_is_done_by_layers_in_fp32(write):
    path = write(
        """(float[n, w] x) => (float[n, w] y, int64[2] s) {
            s = Shape(x) f = Cast<to=1>(s) r = Sqrt(f) p = ReduceSum(r) y = Div(x, p) }"""
    )
    net = from_onnx(path)
    assert_close(net.evaluate(x := noise(3, 7)), by_onnx_runtime(path, x))
    assert {layer.name: layer.precision for layer in net.layers}.items() >= {
        ("R", "fp32"),
        ("Y", None),
    }
    assert net.build_engine().outputs["s"].shape == (2,)


def test_a_shape_that_is_not_followed_can_be_fixed(write):
    path = write(
        """(float[1, t] x) => (float[a, a] y) {
            s = Shape<start=1>(x) f = Cast<to=1>(s) r = Sqrt(f) k = Cast<to=7>(r)
            square = Concat<axis=0>(k, k) y = Reshape(x, square) }"""
    )
    with pytest.raises(TrtDslError, match=r"Reshape 'Y': Its shape can't be worked out.*shape="):
        from_onnx(path)
    assert_close(from_onnx(path, shape=(1, 9)).evaluate(x := noise(1, 9)), x.reshape(3, 3))


def test_names_of_sizes(tmp_path):
    model = one_node("Relu", ["batch size", None, "?", "?", "8*h", "lambda", -1])
    net = from_onnx(saved(model, tmp_path / "a.onnx"))
    assert str(net.inputs["x"].shape) == "(batch_size, x_1, x_2, x_3, 8*h, lambda_, x_6)"


def test_shape_reaches_each_input_with_that_size(write):
    path = write("(float[n, 4] a, float[n, 4] b) => (float[n, 4] y) { y = Add(a, b) }")
    assert from_onnx(path, shape={"a": (3, 4)}).inputs["b"].shape == (3, 4)
    for shape, words in [
        ((3, 4), "dict by input name"),
        ({"c": (3, 4)}, "no input 'c'"),
        ({"a": (3, 5)}, "only named sizes"),
        ({"a": 3}, "numbers and names"),
    ]:
        with pytest.raises(TrtDslError, match=words):
            from_onnx(path, shape=shape)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Softmax<axis=0>(x)", "'Y' works across the items"),
        ("y = Squeeze(x, zero)", "'Y' works only at 1"),
        ("t = Transpose(x) y = Reshape(t, flat)", "where the batch goes"),
        ("t = Transpose(x) y = Flatten<axis=0>(t)", "'Y' mixes the items"),
        ("t = Transpose(x) y = MatMul(t, x)", "'Y' works across the items"),
        ("t = Transpose(x) y = MatMul(x, t)", "'Y' works across the items"),
    ],
)
def test_a_batch_that_the_model_needs_is_not_freed(nodes, words, write):
    path = write(f"(float[1, 4] x) => (float y) {{ {nodes} }}", zero=[0], flat=[4])
    with pytest.raises(TrtDslError, match=words):
        from_onnx(path, free_batch=True)


def test_a_freed_batch_reaches_constant_sizes(write):
    path = write(
        """(float[2, 1, 3, 3] x) => (float[2, 2, 25] y) {
            r = Resize<mode="linear">(x, , , sizes) c = Concat<axis=1>(r, token)
            y = Reshape(c, rows) }""",
        **{"sizes": [2, 1, 5, 5], "token": np.ones((2, 1, 5, 5)), "rows": [2, 2, -1]},
    )
    x = noise(2, 1, 3, 3)
    (wanted,) = by_onnx_runtime(path, x)
    assert_close(from_onnx(path, free_batch=True).evaluate(x[[0, 1, 0]]), wanted[[0, 1, 0]])


def test_functions_and_known_branches_are_written_out(write):
    path = write(
        """(float[n, 4] x) => (float[n, 4] y) {
            s = Shape<start=1>(x) wide = Greater(s, two)
            b = If(wide) <
                then_branch = a () => (float[n, 4] p) { p = mine.Twice<slope=0.5>(x) },
                else_branch = b () => (float[n, 4] q) { q = Sinh(x) }>
            y = Neg(b) }
        <domain: "mine", opset_import: ["" : 17]>
        Twice <slope> (v) => (out) { r = LeakyRelu<alpha: float = @slope>(v) out = Add(r, r) }""",
        two=[2],
    )
    net = from_onnx(path)
    assert [layer.name for layer in net.layers] == ["p.r", "p", "Y"]
    assert_close(net.evaluate(x := noise(3, 4)), by_onnx_runtime(path, x))


def test_nodes_out_of_order_and_dead_ones(write):
    path = write("(float[3] x) => (float[3] y) { y = Neg(a) dead = mine.Odd(x) a = Abs(x) }")
    assert_close(from_onnx(path).evaluate(x := noise(3)), -abs(x))


def test_assigning_to_a_slice(write):
    path = write(
        "(float[3, 4] x, float[2, 4] u) => (float[3, 4] y) { y = ScatterND(x, at, u) }",
        at=[[-1], [0]],
    )
    inputs = noise(3, 4), noise(2, 4, seed=1)
    assert_close(from_onnx(path).evaluate(*inputs), by_onnx_runtime(path, *inputs), 0)


def test_a_file_in_fp16_keeps_its_ports(write):
    weight = noise(4, 3, 3, 3).astype(np.float16)
    path = write("(float16[1, 3, 8, 8] x) => (float16[1, 4, 6, 6] y) { y = Conv(x, w) }", w=weight)
    net, x = from_onnx(path), noise(1, 3, 8, 8).astype(np.float16)
    assert_close(net.evaluate(x), by_onnx_runtime(path, x), 1e-3)
    assert net.build_engine().outputs["y"].dtype == "float16"


def test_float64_is_narrowed_with_a_warning(write):
    with pytest.warns(TrtDslWarning, match="no float64"):
        net = from_onnx(write("(double[3] x) => (double[3] y) { y = Neg(x) }"))
    assert net.outputs["y"].dtype == "float32"


UNKNOWN = """(float[n, 4] x) => (float[n, 4] y) <float[n, 4] a, float[n, 4] b> {
    a = mine.Scale<by=3.0, plugin_version="2">(x, w) b = mine.Scale<by=2.0>(a, w)
    r = Relu(b) c = Sinh(r) d = Softmax<axis=5>(x) y = Add(c, d) }"""


def test_all_that_is_unknown_is_listed_at_once(write):
    with pytest.raises(TrtDslError) as caught:
        from_onnx(write(UNKNOWN, w=noise(4)))
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        "mine.Scale is not supported, at 'A', 'B'.",
        "Sinh is not supported, at 'C'.",
        "Softmax 'D': dim must be from -2 to 1, not 5.",
        "Give each a function in DSL, or the name of a plugin: converters={'mine.Scale': ...}.",
    ]


def test_so_is_what_a_later_function_has(write):
    path = write(
        """(float[3] x) => (float[3] y) { a = Sinh(x) y = mine.Outer(a) }
        <domain: "mine", opset_import: ["" : 17]> Outer (v) => (w) { w = Cosh(v) }"""
    )
    with pytest.raises(TrtDslError, match=r"Sinh is not.*\n.*Cosh is not supported, at 'Y\.w'"):
        from_onnx(path)


def test_converters(write):
    path = write(UNKNOWN.replace("axis=5", "axis=1"), w=(w := noise(4) / 4))
    converters = {
        "mine.Scale": lambda x, weight, by, **_: x * (weight * by),
        "Sinh": lambda x: (ops.exp(x) - ops.exp(-x)) / 2,
        "Softmax": lambda x, axis: x,
    }
    net, x = from_onnx(path, converters=converters), noise(3, 4)
    assert_close(net.evaluate(x), np.sinh(np.maximum(6 * w * w * x, 0)) + x)
    assert net.find("C")[-1].name == "C"
    for wrong, words in [
        ({"Scale": lambda x, weight: x}, r"must take 2 inputs and the attributes \['by', 'plugin"),
        ({"Sinh": lambda x: None}, "must return Tensors"),
        ({"Sinh": object()}, "plugins.register"),
    ]:
        with pytest.raises(TrtDslError, match=words):
            from_onnx(path, converters={"Scale": converters["mine.Scale"]} | wrong)


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_kernel_as_a_converter(write, on_gpu):
    source = """__global__ void hyperbolic(const float* x, float* y, int count) {
      int at = blockIdx.x * blockDim.x + threadIdx.x;
      if (at < count) y[at] = sinhf(x[at]);
    }"""
    path = write(UNKNOWN.replace("axis=5", "axis=1"), w=(w := noise(4) / 4))
    converters = {
        "Scale": lambda x, weight, by, **_: x * (weight * by),
        "Sinh": lambda x: ops.kernel(source, x, plain=lambda x: (ops.exp(x) - ops.exp(-x)) / 2),
        "Softmax": lambda x, axis: x,
    }
    net, x = from_onnx(path, converters=converters), noise(3, 4)
    engine = net.build_engine(x.shape, "fp32", verify=on_gpu)
    result = engine(x) if on_gpu else net.evaluate(x)
    assert_close(result, np.sinh(np.maximum(6 * w * w * x, 0)) + x)


def test_a_plugin_by_name(write):
    path = write(UNKNOWN.replace("axis=5", "axis=1"), w=noise(4))
    with pytest.raises(TrtDslError, match=r"doesn't give the shape of 'c'.*ops\.plugin\('S'"):
        from_onnx(path, converters={"Scale": "Scale_TRT", "Sinh": "S"})
    net = from_onnx(path, converters={"Scale": "Scale_TRT", "Sinh": ops.tanh})
    first = net.find(kind="plugin")[0]
    assert (first.name, first.shape) == ("A", net.inputs["x"].shape)
    made = [first.arguments[key] for key in ("name", "version", "fields")]
    assert made == ["Scale_TRT", "2", (("by", 3.0),)]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Relu<newer=1>(x)", "Relu 'Y': Its attribute 'newer' is not supported"),
        ("y = Conv(x, x)", "Its weight is computed as the model runs"),
        ("y = Conv(x, nan)", "NaN or infinity in its weight"),
        ("y = Conv(x, wide)", "Conv 'Y': The weight takes 5 channels, but the input has 2"),
        ("y = Conv(x)", "Conv 'Y': Its inputs or attributes don't fit"),
        ("y = NonZero(x)", "depends on the data"),
        ("y = Cast<to=3>(x)", "no int8 tensors"),
        ("y = RandomUniformLike(wide)", "RandomUniformLike is not supported"),
    ],
)
def test_a_node_that_does_not_fit(nodes, words, write):
    constants = {"nan": np.full((1, 2, 1), np.nan), "wide": noise(1, 5, 1)}
    with pytest.raises(TrtDslError, match=words):
        from_onnx(write(f"(float[1, 2, 4] x) => (float y) {{ {nodes} }}", **constants))


def test_names_stay_text_in_source(tmp_path):
    model = one_node("Conv", [1, 2, 4], [noise(3, 2, 1)])
    model.graph.node[0].name = name = "a\"'\nraise SystemExit('x') [1]*\\"
    net, x = from_onnx(path := saved(model, tmp_path / "a.onnx")), noise(1, 2, 4)
    assert [layer.name for layer in net.layers] == [name]
    assert_close(through_source(net.cut(y=name), tmp_path).evaluate(x), by_onnx_runtime(path, x))


def test_it_needs_no_pytorch_and_names_its_own_package():
    script = """
import sys; sys.modules["torch"] = None
import trtdsl
path = "tests/frontends/onnx/tf2onnx_unet.onnx"
print(len(trtdsl.from_onnx(path).layers) > 20)
sys.modules["onnx"] = None
try: trtdsl.from_onnx(path)
except trtdsl.TrtDslError as error: print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT)
    assert printed.startswith("True")
    assert "pip install onnx" in printed


def test_the_newest_opset_is_read(tmp_path):
    model = one_node("Relu", [3], opset=onnx.defs.onnx_opset_version())
    assert kinds(from_onnx(saved(model, tmp_path / "a.onnx"))) == ["relu"]
