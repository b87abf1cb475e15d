import pytest
import torch

from tests.support.checks import assert_close, network
from trtdsl import TrtDslError, TrtDslWarning, ops


def sinh(trt, network, x):
    return network.add_unary(x, trt.UnaryOperation.SINH)


def test_a_raw_layer_builds_and_evaluates():
    net = network(lambda x: ops.raw(sinh, x, reference=torch.sinh) + 1, ("n", 3))
    assert net.build_engine().outputs["out0"].shape == (-1, 3)
    assert_close(net.evaluate(x := torch.randn(2, 3)), x.sinh() + 1)


@pytest.mark.gpu
def test_a_raw_layer_runs_without_a_reference():
    with pytest.warns(TrtDslWarning, match="not checked"):
        engine = network(lambda x: ops.raw(sinh, x), (2, 3)).build_engine(precision="fp32")
    assert_close(engine(x := torch.randn(2, 3)), x.sinh())


def test_what_a_raw_layer_cannot_do_is_refused(tmp_path):
    net = network(lambda x: ops.raw(sinh, x), (2, 3))
    with pytest.raises(TrtDslError, match="reference="):
        net.evaluate(torch.ones(2, 3))
    with pytest.raises(TrtDslError, match="Python function"):
        net.save(tmp_path / "net.safetensors")


def test_a_wrong_declared_shape_is_refused():
    with pytest.raises(TrtDslError, match=r"(?s)\(2, 3\).*\(2, 4\).*test_escape_hatch.py"):
        network(lambda x: ops.raw(sinh, x, shape=(2, 4)), (2, 3)).build_engine()
