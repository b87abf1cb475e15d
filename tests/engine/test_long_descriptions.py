"""A description that is longer than a network's name may be."""

import hashlib

import numpy as np
import pytest

from tests.support.checks import ROOT, network
from trtdsl import Network, TrtDslError, TrtDslWarning, load_engine, models, ops
from trtdsl.program.description import read_description
from trtdsl.vision import for_frames


def names(count):
    return [f"é {hashlib.sha256(bytes(n)).hexdigest()[:16]}" for n in range(count)]


NETWORKS = {
    "relu": lambda: network(ops.relu, ("n", 3)),
    "linear": lambda: network(lambda x: ops.linear(x, np.eye(1000, 8)).softmax(1), (1, 8)),
    "unet": lambda: models.unet(ROOT / "weights/textures.safetensors"),
    "frames": lambda: for_frames(network(lambda x: x[:, :2] * 2, ("n", 3, "h", "w"))),
}


@pytest.mark.parametrize(
    ("kind", "count"), [*((kind, 1000) for kind in NETWORKS), ("relu", 280), ("linear", 10_000)]
)
def test_names_survive_in_one_plain_plan(kind, count, tmp_path):
    net = NETWORKS[kind]()
    net.metadata["names"] = names(count)
    net.build_engine(verify=False).save(path := tmp_path / "a.engine")
    loaded, plan = load_engine(path), path.read_bytes()
    assert loaded.metadata["names"] == names(count)
    assert (list(loaded.inputs), list(loaded.outputs)) == (list(net.inputs), list(net.outputs))
    assert int.from_bytes(plan[16:24], "little") == len(plan)  # as TensorRT's header has it
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", NETWORKS)
def test_such_a_plan_loads_and_is_verified(kind):
    net = NETWORKS[kind]()
    net.metadata["names"] = names(1000)
    assert net.build_engine(verify=True).metadata["names"] == names(1000)


def test_many_ports_survive():
    net = Network()
    x = net.input("x", (1, 3))
    for name in names(40):
        net.output(hashlib.shake_128(name.encode()).hexdigest(100), x := x + 1)
    assert list(net.build_engine(verify=False).outputs) == list(net.outputs)


def test_a_lost_part_is_said_and_the_ports_stay():
    plan = (ROOT / "tests/formats/engine-2.engine").read_bytes()
    assert read_description(plan).metadata["notes"] == names(1000)
    with pytest.warns(TrtDslWarning, match="long metadata"):
        about = read_description(plan.replace(b"trtdsl-part:1:", b" " * 14))
    assert (list(about.inputs), about.metadata["names"]) == (["image"], ["no", "yes"])


def test_metadata_past_the_limit():
    net = NETWORKS["relu"]()
    net.metadata["noise"] = np.random.default_rng(0).bytes(10**6).hex()
    with pytest.raises(TrtDslError, match="768 kB"):
        net.build_engine()
