"""Model repositories, read back through Triton's own schema. The server itself is not run."""

import importlib.util
import runpy
from pathlib import Path

import pytest

from tests.support.checks import ROOT, network
from trtdsl import Network, Range, TrtDslError, TrtDslWarning, export_triton, load_engine, ops

pytestmark = pytest.mark.filterwarnings("ignore:Triton's TensorRT backend")


@pytest.fixture(scope="module")
def read():
    if not (package := importlib.util.find_spec("tritonclient")):
        pytest.skip("tritonclient is not installed")
    from google.protobuf import json_format, text_format

    # The schema alone needs none of the packages that the client does.
    schema = runpy.run_path(str(Path(package.origin).with_name("grpc") / "model_config_pb2.py"))

    def config_of(plan):
        text = (plan.parents[1] / "config.pbtxt").read_text()
        return json_format.MessageToDict(text_format.Parse(text, schema["ModelConfig"]()))

    return config_of


def build(shape):
    return network(ops.relu, ("n", 3)).build_engine(shape, verify=False)


def test_a_dynamic_batch(read, cli):
    cli("build", ROOT / "weights/textures.safetensors", "--frames", "--no-verify")
    assert "can't load a plan of TensorRT-RTX" in cli("triton", "textures.engine", "models")
    plan = Path("models/textures/1/model.plan")
    assert load_engine(plan).plan == Path("textures.engine").read_bytes()
    assert read(plan) == {
        "name": "textures",
        "platform": "tensorrt_plan",
        "maxBatchSize": 8,
        "input": [{"name": "frames", "dataType": "TYPE_UINT8", "dims": ["-1", "-1", "3"]}],
        "output": [{"name": "mask", "dataType": "TYPE_UINT8", "dims": ["-1", "-1"]}],
        "dynamicBatching": {},
    }


@pytest.mark.parametrize("shape", [(4, 3), Range((2, 3), (4, 3), (4, 3))])
def test_no_batching_unless_one_request_fits(read, shape, tmp_path):
    config = read(export_triton(build(shape), tmp_path, "a"))
    assert not {"maxBatchSize", "dynamicBatching"} & config.keys()
    assert len(config["input"][0]["dims"]) == 2


def test_several_ranges_odd_names_and_one_number_for_each_item(read, tmp_path):
    net, name = Network(), 'a "b"\\\né'
    net.output("best", net.input(name, ("n", "c"), "float16").argmax(1))
    ranges = [Range((1, 2), (2, 4), (most, 4)) for most in (8, 4)]
    config = read(export_triton(net.build_engine(ranges, verify=False), tmp_path, "a"))
    assert (config["maxBatchSize"], config["instanceGroup"][0]["profile"]) == (4, ["0", "1"])
    assert config["input"] == [{"name": name, "dataType": "TYPE_FP16", "dims": ["-1"]}]
    assert config["output"] == [
        {"name": "best", "dataType": "TYPE_INT64", "dims": ["1"], "reshape": {}}
    ]


def test_a_repository_only_grows(tmp_path):
    engine = build((1, 3))
    with pytest.warns(TrtDslWarning, match="classic TensorRT"):
        assert [export_triton(engine, tmp_path, "a").parent.name for _ in "ab"] == ["1", "2"]
    with pytest.raises(TrtDslError, match="differs from what this engine needs"):
        export_triton(build((2, 3)), tmp_path, "a")
    with pytest.raises(TrtDslError, match="can't name a model"):
        export_triton(engine, tmp_path, "../a")
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["1", "2", "config.pbtxt"]


def test_a_scalar_is_refused_before_anything_is_written(tmp_path):
    engine = network(lambda x: x.sum(), (2, 3)).build_engine(verify=False)
    with pytest.raises(TrtDslError, match=r"has no dimensions.*reshape\(1\)"):
        export_triton(engine, tmp_path, "a")
    assert not list(tmp_path.iterdir())
