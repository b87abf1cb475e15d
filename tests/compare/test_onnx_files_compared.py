"""`compare` on a network's own ONNX file."""

import json
import sys

import pytest

from tests.frontends.onnx.support import noise, parsed, saved
from trtdsl import compare, from_onnx


@pytest.fixture
def path(tmp_path):
    text = """(float[1, 3, 16, 16] x) => (float[1, 8, 28, 28] y) {
        c = Conv(x, w) r = Relu(c) y = Resize<mode="linear">(r, , scales) }"""
    model = parsed(text, w=noise(8, 3, 3, 3), scales=[1.0, 1.0, 2.0, 2.0])
    return saved(model, tmp_path / "model.onnx")


def test_the_command_gives_the_file_to_the_parser_and_to_onnx_runtime(path, cli, tmp_path):
    assert "Agrees with onnxruntime" in cli("compare", path, "--runs", 0, "--json", "r.json")
    rows = json.loads((tmp_path / "r.json").read_text())["rows"]
    assert list(rows) == ["onnxruntime", "reference", "engine", "parser"]
    assert rows["engine"]["plan_bytes"] > 0 < rows["parser"]["plan_bytes"]
    assert "parser" not in cli("compare", path, "--runs", 0, "--no-parser")


def test_an_edit_differs_from_the_file(path):
    report = compare(from_onnx(path).update("Y", mode="nearest"), path, parser=False, runs=0)
    assert report.verdict.startswith("Differs from onnxruntime")


def test_a_freed_batch_is_beyond_the_rivals(path):
    report = compare(from_onnx(path, free_batch=True), path, shape=(2, 3, 16, 16), runs=0)
    assert report.baseline == "reference"
    assert "wasn't checked against ONNX Runtime" in str(report)
    assert "fixes 'x' at (1, 3, 16, 16)" in report.rows["parser"].failure


def test_without_onnx_runtime(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in str(compare(from_onnx(path), path, parser=False, runs=0))


@pytest.mark.gpu
def test_on_the_gpu(path):
    report = compare(from_onnx(path), path, runs=5)
    assert report.ok
    assert report.rows["parser"].ok
    assert min(report.rows[name].latency.median for name in ("engine", "parser")) > 0
