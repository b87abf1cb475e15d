"""Files that are cut off, damaged or oversized, and external data."""

import contextlib
import os
import random
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.frontends.onnx.support import by_onnx_runtime, noise, one_node, parsed, saved
from tests.support.checks import assert_close
from trtdsl import TrtDslError, TrtDslWarning, from_onnx

WHOLE = Path(__file__).with_name("tf2onnx_unet.onnx").read_bytes()


def refused(path, words):
    start = time.process_time()
    with pytest.raises(TrtDslError, match=words):
        from_onnx(path)
    assert time.process_time() - start < 10


@pytest.mark.parametrize(
    ("content", "words"),
    [
        *((WHOLE[:count], "cut off, damaged") for count in (0, 2, 100, len(WHOLE) // 2, -4)),
        (b"PK\x03\x04" + bytes(100), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_broken_file(content, words, tmp_path):
    (tmp_path / "a.onnx").write_bytes(content)
    refused(tmp_path / "a.onnx", words)


def test_what_is_no_model_file(tmp_path):
    refused(tmp_path / "none.onnx", "Can't read")
    refused(tmp_path, "not a file")
    (tmp_path / "huge.onnx").touch()
    os.truncate(tmp_path / "huge.onnx", 2**31 + 1)
    refused(tmp_path / "huge.onnx", "over 2 GiB")


@pytest.mark.parametrize(("opset", "words"), [(6, "reads 9 to"), (99, "version_converter")])
def test_another_opset(opset, words, tmp_path):
    model = one_node("Add", [3], [noise(3)], opset)
    refused(saved(model, tmp_path / "a.onnx"), words)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Add(x, nothing)", "nothing makes the value 'nothing'"),
        ("a = Neg(b) b = Neg(a) y = Add(x, a)", "form a circle"),
        ("c = ConstantOfShape(huge) y = Add(x, c)", "far larger than the file"),
        ("c = Expand(one, huge) y = Add(x, c)", "far larger than the file"),
        ("c = Range(one, far, one) y = Add(x, c)", "far larger than the file"),
        ("y = mine.Self(x)", "nest over 32 deep"),
    ],
)
def test_a_graph_that_asks_too_much(nodes, words, tmp_path):
    text = f"""(float[1] x) => (float[1] y) {{ {nodes} }}
        <domain: "mine", opset_import: ["mine" : 1]> Self (v) => (w) {{ w = mine.Self(v) }}"""
    model = parsed(text, huge=[10**6, 10**6], one=1.0, far=1e12)
    refused(saved(model, tmp_path / "a.onnx"), words)


def test_functions_that_double_at_each_level(tmp_path):
    head = '<domain: "mine", opset_import: ["" : 17, "mine" : 1]>'
    levels = [
        f"{head} F{n} (v) => (w) {{ u = mine.F{n + 1}(v) w = mine.F{n + 1}(u) }}" for n in range(28)
    ]
    text = "(float[1] x) => (float[1] y) { y = mine.F0(x) }" + " ".join(levels)
    model = parsed(f"{text} {head} F28 (v) => (w) {{ w = Neg(v) }}")
    refused(saved(model, tmp_path / "a.onnx"), "over 500,000 nodes")


def test_a_tensor_that_claims_more_than_it_has(tmp_path):
    model = one_node("Add", [3], [noise(3)])
    model.graph.initializer[0].dims[:] = [10**6, 10**6]
    refused(saved(model, tmp_path / "a.onnx"), "the tensor 'c0' can't be read")


@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_changed_bytes_give_a_network_or_an_error(count, tmp_path):
    model = onnx.load_from_string(WHOLE)
    del model.graph.value_info[:]
    for node in model.graph.node:  # so that few of the bytes are in names
        node.name = ""
        for names in (node.input, node.output):
            names[:] = [
                name if len(name) < 8 else f"{zlib.crc32(name.encode()):x}" for name in names
            ]
    for tensor in model.graph.initializer:
        tensor.name = (
            tensor.name if len(tensor.name) < 8 else f"{zlib.crc32(tensor.name.encode()):x}"
        )
    whole, path, read = model.SerializeToString(), tmp_path / "a.onnx", 0
    for seed in range(count):
        rng, content = random.Random(seed), bytearray(whole)
        content[rng.randrange(len(content))] = rng.choice([0, 1, 2, 7, 127, rng.randrange(256)])
        path.write_bytes(content)
        with contextlib.suppress(TrtDslError), warnings.catch_warnings():
            warnings.simplefilter("ignore", TrtDslWarning)
            read += bool(from_onnx(path).layers)
    assert 0 < read < count


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    model, path = one_node("Conv", [1, 2, 4], [noise(3, 2, 1), noise(3)]), tmp_path / "model/a.onnx"
    onnx.save(model, path, save_as_external_data=True, location="a.data", size_threshold=0)
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(e for e in tensor.external_data if e.key == "location").value = location
    path.write_bytes(model.SerializeToString())


def test_external_data(external, tmp_path):
    wanted = by_onnx_runtime(external, x := noise(1, 2, 4))
    assert_close(from_onnx(external).evaluate(x), wanted)
    for name in ("a.onnx", "a.data"):  # as in a download cache
        (tmp_path / "links").mkdir(exist_ok=True)
        (tmp_path / "links" / name).symlink_to(external.with_name(name))
    assert_close(from_onnx(tmp_path / "links/a.onnx").evaluate(x), wanted)


def test_external_data_that_is_missing_or_short(external):
    os.truncate(external.with_name("a.data"), 10)
    refused(external, "has 10 bytes, but the tensor 'c0' is to end at 24")
    external.with_name("a.data").unlink()
    refused(external, "'a.data', which is not beside it")


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_models_folder(way, external, tmp_path):
    outside = external.with_name("a.data").rename(tmp_path / "a.data")
    external.with_name("link").symlink_to(outside)
    relocate(external, {"relative": "../a.data", "absolute": str(outside), "link": "link"}[way])
    refused(external, "outside its own folder")


def test_a_sparse_constant(tmp_path):
    model = parsed("(float[2, 2] x) => (float[2, 2] y) { y = Add(x, c) }")
    parts = (onnx.numpy_helper.from_array(a, "c") for a in (np.float32([5]), np.array([[1, 0]])))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 2]))
    path, x = saved(model, tmp_path / "a.onnx"), noise(2, 2)
    assert_close(from_onnx(path).evaluate(x), by_onnx_runtime(path, x))
