"""Every TensorRT name that trtdsl uses, against the bindings of releases that can't be run here.

TRTDSL_CLASSIC_BINDINGS is a folder with NVIDIA's wheels unpacked in 10/ and 11/, and
tensorrt-stubs in stubs/. It shows that the names exist, not that the calls work.
"""

import ast
import os
import re
from pathlib import Path

import pytest
import tensorrt_rtx

from tests.support.checks import ROOT

FOLDER = Path(os.environ.get("TRTDSL_CLASSIC_BINDINGS", "none"))
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="TRTDSL_CLASSIC_BINDINGS isn't set")

TREES = [ast.parse(path.read_text()) for path in (ROOT / "trtdsl").rglob("*.py")]
NODES = [node for tree in TREES for node in ast.walk(tree)]
RTX_ONLY = {
    "ComputeCapability",
    "EngineInvalidityDiagnostics",
    "UNSUPPORTED_CC",
    "get_engine_validity",
    "num_compute_capabilities",
    "set_compute_capability",
    "DynamicShapesKernelSpecializationStrategy",
    "EAGER",
    "IRuntimeCache",
    "create_runtime_cache",
    "deserialize",
    "dynamic_shapes_kernel_specialization_strategy",
    "set_runtime_cache",
}
OF_KERAS = {"load_weights"}
BEFORE_11 = {"precision", "set_output_type", "plugin_creator_list", "device_memory_size"}
"""backend/release.py uses these only where it finds the feature that goes with them."""


def names_of_tensorrt():
    kinds = [kind for kind in vars(tensorrt_rtx).values() if isinstance(kind, type)]
    names = {name for owner in (tensorrt_rtx, *kinds) for name in vars(owner)}
    return names | {"add_plugin_v2", "add_plugin_v3"}


def used_names():
    """Attributes, and the members of enums that tables spell out."""
    attributes = {node.attr for node in NODES if isinstance(node, ast.Attribute)}
    texts = {node.value for node in NODES if isinstance(node, ast.Constant)}
    members = {text for text in texts if isinstance(text, str) and text.isupper()}
    return {name for name in (attributes | members) & names_of_tensorrt() if name[0] != "_"}


@pytest.mark.parametrize("release", ["10", "11"])
def test_every_name_is_in_the_bindings(release):
    (library,) = (FOLDER / release).glob("*/tensorrt.so")
    content = library.read_bytes() + library.with_name("__init__.py").read_bytes()
    used = used_names() - OF_KERAS
    assert len(used) > 200
    assert {name for name in used if name.encode() not in content} <= RTX_ONLY | BEFORE_11


def test_calls_on_the_network_fit_the_stubs():
    stubs = (FOLDER / "stubs/tensorrt_bindings/tensorrt.pyi").read_text()
    network = re.search(r"\nclass INetworkDefinition\b(.*?)\nclass ", stubs, re.DOTALL)[1]
    counts = {}
    for name, parameters in re.findall(r"def (\w+)\((.*)\) ->", network):
        most = parameters.count(":")
        counts.setdefault(name, set()).update(range(most - parameters.count("="), most + 1))
    calls = [
        node
        for node in NODES
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", "").startswith("add_")
        and ast.unparse(node.func.value).endswith("net")
    ]
    assert len(calls) > 30
    for call in calls:
        is_spread = any(isinstance(argument, ast.Starred) for argument in call.args)
        assert is_spread or len(call.args) in counts[call.func.attr], ast.unparse(call)
        assert call.func.attr in counts
