"""A file of each version of each format still opens, and a damaged one is explained."""

import contextlib
import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import trtdsl
from tests.formats.write import FOLDER, IMAGE
from tests.ops.test_kernel import kinds
from tests.support.checks import ROOT
from trtdsl import Range, TrtDslError
from trtdsl.program import description, stages
from trtdsl.weights.container import VERSIONS
from weights.classic_unet import ClassicUNet

READERS = {
    "weights": trtdsl.models.unet,
    "network": trtdsl.load_network,
    "bundle": trtdsl.load_network,
}


@pytest.mark.parametrize(
    ("kind", "version"), [(kind, n + 1) for kind, newest in VERSIONS.items() for n in range(newest)]
)
def test_weights_and_networks(kind, version):
    net = READERS[kind](*FOLDER.glob(f"{kind}-{version}.[st]*"))
    wanted = trtdsl.load_weights(FOLDER / f"weights-{version}.safetensors").metadata["expected"]
    np.testing.assert_allclose(net.evaluate(IMAGE).flatten(), wanted, atol=1e-5)
    assert net.metadata["names"] == ["no", "yes"]


@pytest.mark.parametrize("version", range(1, description.VERSION + 1))
def test_engine_metadata(version):
    engine = trtdsl.load_engine(FOLDER / f"engine-{version}.engine")
    assert engine.inputs["image"].ranges == (Range((1, 1, 2, 2), (1, 1, 8, 8), (2, 1, 16, 16)),)
    assert (engine.precision, engine.metadata["names"]) == ("fp16", ["no", "yes"])


@pytest.mark.parametrize("version", range(1, stages.VERSION + 1))
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_program_of_stages(version, on_gpu):
    engine = trtdsl.load_engine(FOLDER / f"stages-{version}.trtdsl")
    assert kinds(engine) == ["plan", "cube"]
    assert not on_gpu or engine(np.float32([0, 1, 2, 3])).tolist() == [1, 8, 27, 64]


def test_pickles_of_the_first_release_open_in_a_new_process():
    script = """
import pickle
engine, shapes = pickle.load(open("tests/formats/engine-1.pickle", "rb"))
assert engine.inputs["x"].ranges == (shapes,)
print(engine, engine.metadata, engine.plan[:4])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT)
    assert printed == "fp16, x (1, 3) to (4, 3) {'names': ['no', 'yes']} b'vtrt'\n"
    net = pickle.loads((FOLDER / "network-1.pickle").read_bytes())
    wanted = trtdsl.load_weights(FOLDER / "weights-1.safetensors").metadata["expected"]
    np.testing.assert_allclose(net.evaluate(IMAGE).flatten(), wanted, atol=1e-5)


def test_an_engine_that_was_pickled_with_its_network(tmp_path):
    engine = pickle.loads((FOLDER / "engine-2.pickle").read_bytes())
    assert [each.shapes for each in engine.programs] == [None, (IMAGE.shape,)]
    engine.save(tmp_path / "a.trtdsl")
    wanted = trtdsl.load_weights(FOLDER / "weights-1.safetensors").metadata["expected"]
    net = trtdsl.load_network(tmp_path / "a.trtdsl")
    np.testing.assert_allclose(net.evaluate(IMAGE).flatten(), wanted, atol=1e-5)


def test_the_first_engine_is_of_another_release():
    """tests/engine/test_serving.py relies on that, where there is a GPU."""
    plan = (FOLDER / "engine-1.engine").read_bytes()
    assert description.read_description(plan).release.startswith("TensorRT-RTX 1.7")


@pytest.mark.parametrize("kind", VERSIONS)
def test_a_newer_version_asks_for_an_upgrade(kind, tmp_path):
    header = {"trtdsl": json.dumps({"format": kind, "version": 99})}
    safetensors.numpy.save_file({"a": np.ones(1)}, tmp_path / "new", header)
    with pytest.raises(TrtDslError, match="Upgrade trtdsl"):
        READERS[kind](tmp_path / "new")


@pytest.mark.parametrize(
    "name", ["weights-1.safetensors", "network-1.safetensors", "engine-1.engine", "zip", "old"]
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1, exclude_max=True), st.none() | st.sampled_from(b'\x00\xff019"[{,-'))
def test_damage_never_escapes_as_another_error(name, tmp_path, place, byte):
    path = tmp_path / "file"
    if "." not in name:
        torch.save(ClassicUNet(1, 2, 2, 1), path, _use_new_zipfile_serialization=name == "zip")
    content = bytearray((FOLDER / name if "." in name else path).read_bytes())
    at = int(place * len(content))
    content[at : None if byte is None else at + 1] = [] if byte is None else [byte]
    path.write_bytes(content)
    reader = trtdsl.load_engine if "engine" in name else trtdsl.models.load
    with (
        pytest.raises(TrtDslError) if byte is None else contextlib.suppress(TrtDslError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        reader(path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    resource = pytest.importorskip("resource")
    (path := tmp_path / "kept").write_text("before")
    stored = [
        trtdsl.load_engine(FOLDER / "engine-1.engine"),
        trtdsl.load_network(FOLDER / "network-1.safetensors"),
    ]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        for item in stored:
            with pytest.raises(TrtDslError, match="Can't write"):
                item.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept", "before")]
