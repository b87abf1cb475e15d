import pytest
import torch

from tests.support.checks import as_built, assert_close, expected, run_poisoned
from tests.support.families import FAMILIES
from trtdsl import models

RESNET = FAMILIES["ResNet-18 FPN p6 from c5"]


def test_only_fp32_additions_become_sums():
    model, x = RESNET.model(), torch.rand(RESNET.shape)
    net = models.load(model)
    full, half = (as_built(net, x.shape, precision=p, speedups=()) for p in ("fp32", "fp16"))
    assert (len(full.find(kind="add")), len(half.find(kind="add"))) == (0, 11)
    assert_close(full.evaluate(x), expected(model, x), 1e-4)


def test_where_sizes_vary_only_those_after_pointwise_convolutions_do():
    model, x = RESNET.model(), torch.rand(RESNET.shape)
    built = as_built(models.load(model), precision="fp32", speedups=())
    assert len(built.find(kind="add")) == 8  # the residual ones, but not the pyramid's
    assert_close(built.evaluate(x), expected(model, x), 1e-4)


@pytest.mark.gpu
def test_bottlenecks_in_fp32_at_run_time_sizes():
    model, x = FAMILIES["Unet resnext50"].model(), torch.rand(2, 3, 128, 160)
    engine = models.load(model).build_engine(precision="fp32", verify=False)
    assert_close([run_poisoned(engine, x) for _ in range(30)], [expected(model, x)] * 30, 1e-2)


@pytest.mark.gpu
def test_a_resnet_in_fp32_on_large_maps():
    model, x = RESNET.model(), torch.rand(2, 3, 512, 512)
    engine = models.load(model).build_engine(x.shape, "fp32", verify=False)
    assert_close(run_poisoned(engine, x), expected(model, x), 2e-3)
