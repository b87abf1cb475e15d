"""The package as a whole: what it imports, and that it works once installed."""

import ast
import graphlib
import json
import os
import subprocess
import sys

import pytest
import torch

from tests.support.checks import ROOT
from trtdsl import load_weights
from weights.classic_unet import ClassicUNet

LEVELS = [
    *("version", "errors", "optional", "files", "names", "arrays", "cache", "kernels"),
    *("weights", "graph", "sizes", "ops", "layers", "backend", "plugins", "passes", "program"),
    *(
        "runtime",
        "compile",
        "specializer",
        "source",
        "engine",
        "network",
        "torch_modules",
        "importer",
    ),
    *(
        "frontends",
        "models",
        "vision",
        "volumes",
        "int8",
        "compare",
        "validation",
        "deploy",
        "cli",
        "__main__",
    ),
]
HEAVY = {"cuda", "keras", "ml_dtypes", "onnx", "tensorrt", "tensorrt_rtx", "torch"}


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports():
    """Each module of the package, with the modules that it imports, for type checking too."""
    paths = {name_of(path): path for path in (ROOT / "trtdsl").rglob("*.py")}
    found = {name: set() for name in paths if name != "trtdsl"}
    for name, imported in found.items():
        for node in ast.walk(ast.parse(paths[name].read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                whole = [f"{node.module}.{alias.name}" for alias in node.names]
                imported.update(each if each in paths else node.module for each in whole)
    return found


def between_parts():
    """Each part of the package, with each part that it imports."""
    pairs = [(name, other) for name, imported in imports().items() for other in imported]
    return {(a.split(".")[1], b.split(".")[1]) for a, b in pairs if b.startswith("trtdsl.")}


def python(script, **options):
    return subprocess.check_output([sys.executable, "-c", script], text=True, **options)


def test_imports_point_one_way():
    assert [(a, b) for a, b in between_parts() if LEVELS.index(b) > LEVELS.index(a)] == []
    users = [name for name, imported in imports().items() if {"onnx", "onnxscript"} & imported]
    assert all(name.startswith(("trtdsl.compare", "trtdsl.frontends.onnx")) for name in users)


def test_imports_form_no_circle():
    order = list(graphlib.TopologicalSorter(imports()).static_order())
    assert order.index("trtdsl.runtime.executor") < order.index("trtdsl.engine")


def test_the_runtime_imports_nothing_that_builds():
    loaded = python("import sys, trtdsl.runtime.executor; print(*sys.modules)", cwd=ROOT).split()
    builders = {"ops", "passes", "compile"}
    assert not {f"trtdsl.{part}" for part in builders} & set(loaded)
    assert not {b for a, b in between_parts() if a in ("runtime", "program")} & builders


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import trtdsl.cli; trtdsl.cli._app(['--help'])", {*HEAVY, "numpy"}),
        ("import trtdsl.compare.parser; from trtdsl import *; assert callable(compare)", HEAVY),
    ],
)
def test_heavy_imports_wait(code, unwanted):
    loaded = python(f"{code}; import sys; print(*sys.modules)", cwd=ROOT)
    assert not unwanted & set(loaded.split())


def test_bfloat16_in_a_fresh_process(tmp_path):
    torch.save(ClassicUNet(width=4, depth=1).bfloat16().state_dict(), tmp_path / "a.pt")
    for source, target in (("a.pt", "b"), ("b", "c")):
        paths = str(tmp_path / source), str(tmp_path / target)
        python("import trtdsl; trtdsl.load_weights({!r}).save({!r})".format(*paths), cwd=ROOT)
    assert load_weights(tmp_path / "c")["outc.conv.weight"].dtype.name == "bfloat16"


@pytest.mark.parametrize(
    ("missing", "call", "remedy"),
    [
        ("torch", "net.evaluate(numpy.ones((1, 1, 8, 8)))", "pip install torch"),
        ("tensorrt_rtx", "net.build_engine(tensorrt='rtx')", "pip install tensorrt-rtx"),
    ],
)
def test_a_missing_package_names_its_command(missing, call, remedy):
    script = f"""
import sys; sys.modules[{missing!r}] = None
import numpy, trtdsl
net = trtdsl.models.load("weights/textures.safetensors")
try: {call}
except trtdsl.TrtDslError as error: print(error)
"""
    assert remedy in python(script, cwd=ROOT)


def test_the_wheel_works_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True
    )
    site, (wheel,) = tmp_path / "site", tmp_path.glob("*.whl")
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-index", "--target", site, wheel], check=True
    )
    assert (site / "trtdsl/py.typed").exists()

    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("import trtdsl; print(trtdsl.__file__)", **there).startswith(str(site))
    model, photo = ROOT / "weights/textures.safetensors", ROOT / "weights/textures.png"
    for arguments in (["build", model], ["predict", model, photo]):
        subprocess.run([site / "bin/trtdsl", *arguments], check=True, **there)
    assert (tmp_path / "textures.engine").stat().st_size > 10**6
    assert len(json.loads((tmp_path / "out/textures.png.json").read_text())["classes"]) == 3
