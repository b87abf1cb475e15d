"""What an Engine does before it needs a GPU."""

import json

import numpy as np
import pytest

from tests.support.checks import network
from trtdsl import NoGpuError, Range, TrtDslError, load_engine, ops


@pytest.fixture(scope="module")
def engine():
    net = network(ops.relu, ("n", 3))
    net.metadata["names"] = ["cat", "chien"]
    return net.build_engine(Range((1, 3), (2, 3), (4, 3)), verify=False)


def test_a_saved_engine_is_the_plain_plan_and_knows_itself(engine, tmp_path):
    engine.save(path := tmp_path / "new folder" / "relu.engine")
    assert path.read_bytes() == engine.plan
    loaded = load_engine(path)
    assert (loaded.inputs, loaded.outputs) == (engine.inputs, engine.outputs)
    assert loaded.metadata == {"names": ["cat", "chien"]}
    assert [file.name for file in path.parent.iterdir()] == ["relu.engine"]


def test_a_plan_behind_the_ultralytics_header(engine, tmp_path):
    header = json.dumps({"stride": 32}).encode()
    (path := tmp_path / "yolo.engine").write_bytes(
        len(header).to_bytes(4, "little") + header + engine.plan
    )
    assert (load_engine(path).plan, load_engine(path).metadata) == (engine.plan, {"stride": 32})


def test_files_that_are_no_engine(engine, tmp_path):
    for content, message in [(engine.plan[:-50], "cut off"), (b"hello", "not a TensorRT engine")]:
        (tmp_path / "bad.engine").write_bytes(content)
        with pytest.raises(TrtDslError, match=message):
            load_engine(tmp_path / "bad.engine")


@pytest.mark.usefixtures("no_gpu")
def test_a_call_with_no_gpu_says_so(engine):
    with pytest.raises(NoGpuError, match=r"no GPU.*evaluate"):
        engine(np.ones((2, 3)))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ones((5, 3)), r"\(5, 3\), but the engine takes \(1, 3\) to \(4, 3\)"),
        (np.ones(3), "but the engine takes"),
        (np.ones((2, 3), np.uint8), "takes float32, not uint8"),
        ("photo.png", "takes float32"),
    ],
)
def test_bad_input_is_refused(engine, x, message):
    with pytest.raises(TrtDslError, match=message):
        engine(x)
