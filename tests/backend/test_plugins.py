"""Plugins as far as TensorRT-RTX goes: its registry, and plain forms."""

import shutil
import subprocess

import numpy as np
import pytest
import tensorrt_rtx as trt
import torch
import torch.nn.functional as F
import torchvision

import trtdsl
from tests.support.checks import assert_close, network
from trtdsl import TrtDslError, ops, plugins
from trtdsl.backend.plugins import find_creator, make_plugin
from trtdsl.backend.release import find_release


class Gain(trt.IPluginCreatorV3One):
    def __init__(self):
        super().__init__()
        self.name, self.plugin_version, self.plugin_namespace = "Gain", "2", "tests"
        kinds = {"factor": "FLOAT32", "axes": "INT32", "label": "CHAR"}
        fields = [
            trt.PluginField(k, np.array([]), getattr(trt.PluginFieldType, v))
            for k, v in kinds.items()
        ]
        self.field_names = trt.PluginFieldCollection(fields)
        self.received = {}

    def create_plugin(self, name, fields, phase):
        self.received = {field.name: field.data.copy() for field in fields}
        return trt.IPluginV3()


@pytest.fixture(scope="module")
def creator():
    plugins.register(made := Gain())
    return made


def test_a_python_creator_is_listed(creator, cli):
    assert "Gain (version 2, namespace tests)\n  factor: FLOAT32" in cli("plugins", "gain")
    with pytest.raises(TrtDslError, match="registered already"):
        plugins.register(Gain())


def test_fields_are_converted_to_the_declared_types(creator):
    found = find_creator(find_release("rtx"), "Gain", "2", "tests")
    make_plugin(find_release("rtx"), found, {"factor": 3, "axes": (1.0, True), "label": "ab"}, [])
    assert [(a.dtype.name, a.tolist()) for a in list(creator.received.values())[:2]] == [
        ("float32", [3]),
        ("int32", [1, 1]),
    ]
    assert creator.received["label"].tobytes() == b"ab\0"


@pytest.mark.parametrize(
    ("name", "version", "fields", "message"),
    [
        ("Gian", "2", {}, "nearest are 'Gain'"),
        ("Gain", "1", {}, r"\('2', 'tests'\)"),
        ("Gain", "2", {"facter": 1}, "It has 'factor', 'axes', 'label'"),
        ("Gain", "2", {"axes": 0.5}, "takes INT32"),
        ("Gain", "2", {"factor": "one"}, "takes FLOAT32"),
    ],
)
def test_mistakes_list_what_there_is(creator, name, version, fields, message):
    release = find_release("rtx")
    with pytest.raises(TrtDslError, match=message):
        make_plugin(release, find_creator(release, name, version, "tests"), fields, [])


def test_a_library_loads_only_from_a_path_that_is_named(tmp_path):
    (tmp_path / "not.so").write_text("text")
    with pytest.raises(TrtDslError, match="can't be loaded"):
        plugins.load_library(tmp_path / "not.so")
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    marker = tmp_path / "loaded"
    body = f'fclose(fopen("{marker}", "w"));'
    code = f"#include <stdio.h>\n__attribute__((constructor)) void f() {{ {body} }}"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "own.so"],
        input=code,
        text=True,
        check=True,
    )
    plugins.load_library(tmp_path / "own.so")
    assert marker.exists()


def test_the_plain_form_is_saved_and_serves_rtx(tmp_path):
    weight, x = torch.rand(3), torch.rand(2, 3, 4, 5)
    net = network(
        lambda x: ops.resize_nearest_plugin(ops.instance_norm_plugin(x, weight), 2), x.shape
    )
    net.save(tmp_path / "net.safetensors")
    net = trtdsl.load_network(tmp_path / "net.safetensors")
    assert_close(net.evaluate(x), F.interpolate(F.instance_norm(x, weight=weight), scale_factor=2))
    assert dict(net.find(kind="plugin")[0].arguments["fields"])["scales"] == tuple(weight.tolist())
    assert net.build_engine(tensorrt="rtx").outputs["out0"].shape == (2, 3, 8, 10)


def test_the_plain_form_of_efficient_nms():
    corners, scores = torch.rand(1, 50, 2) * 50, torch.rand(1, 50, 3)
    boxes = torch.cat([corners, corners + 30], 2)
    net = network(lambda x, y: ops.efficient_nms(x, y, 0.4, 0.5, 100), boxes.shape, scores.shape)
    count, found, _, labels = net.evaluate(boxes, scores).values()
    rows, classes = (scores[0] > 0.5).nonzero().T
    kept = torchvision.ops.batched_nms(boxes[0, rows], scores[0, rows, classes], classes, 0.4)
    assert_close([found[0, :count], labels[0, :count]], [boxes[0, rows[kept]], classes[kept].int()])


def test_without_a_plain_form_rtx_refuses():
    net = network(lambda x: ops.plugin("Mine", x, fields={"a": 1}), (2, 3))
    with pytest.raises(TrtDslError, match=r"(?s)no plugins.*plain=.*test_plugins.py"):
        net.build_engine(tensorrt="rtx")
    with pytest.raises(TrtDslError, match="plain="):
        net.evaluate(torch.ones(2, 3))
