"""Source gives each layer its own arrays, and its files take the place of nothing of the user's."""

import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import ROOT, assert_close, network, through_source
from trtdsl import TrtDslError, layers, load_weights, models, ops, scope


@pytest.mark.parametrize("biased", [(False, True), (True, False), (False, True, False)])
@pytest.mark.parametrize("is_shared", [False, True])
def test_only_some_layers_have_a_bias(biased, is_shared, tmp_path):
    weights = torch.randn(1 if is_shared else 3, 2, 2, 1, 1).expand(3, -1, -1, -1, -1)
    bias, x = torch.randn(2), torch.randn(1, 2, 3, 3)

    def chain(functions, x):
        for weight, has_bias in zip(weights, biased, strict=False):
            x = functions.conv2d(x, weight, bias if has_bias else None)
        return x

    net = network(lambda x: chain(ops, x), x.shape)
    assert_close(through_source(net, tmp_path).evaluate(x), chain(F, x))
    assert net.to_python().count("layers.conv(") == len(biased)


def test_an_operand_keeps_its_brackets_inside_a_statement(tmp_path):
    def scoped(x):
        with scope("block"):
            return 2 ** (x * ops.constant(3) / 12)

    x = torch.randn(2, 3)
    assert_close(through_source(network(scoped, x.shape), tmp_path).evaluate(x), 2 ** (x / 4))


def test_a_checkpoints_weight_with_and_without_its_bias(tmp_path):
    weight, bias, x = torch.randn(2, 2), torch.randn(2), torch.randn(3, 2)
    w = load_weights({"fc.weight": weight, "fc.bias": bias}) / "fc"
    net = network(lambda x: layers.linear(ops.linear(x, w["weight"]), w), x.shape)
    assert_close(through_source(net, tmp_path).evaluate(x), F.linear(x @ weight.T, weight, bias))


def scaled(factor):
    return network(lambda x: ops.linear(x, np.eye(2) * factor).clamp(max=factor), (1, 2))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_checkpoint_is_never_overwritten(overwrite, tmp_path):
    shutil.copy(ROOT / "weights/textures.safetensors", tmp_path / "unet.safetensors")
    part, before = models.unet(tmp_path / "unet.safetensors").cut(y="inc"), contents(tmp_path)
    with pytest.raises(TrtDslError, match="which this network was read from"):
        part.to_python(tmp_path / "unet.py", overwrite=overwrite)
    assert contents(tmp_path) == before


def edit(path):
    scaled(1).to_python(path)
    path.write_text(path.read_text() + "# a note\n")


def retrain(path):
    scaled(1).to_python(path)
    load_weights({"linear.weight": np.ones((2, 2))}).save(path.with_suffix(".safetensors"))


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("import torch\n"),
        lambda path: path.with_suffix(".safetensors").write_text("anything"),
        lambda path: scaled(1).save(path.with_suffix(".safetensors")),
        edit,
        retrain,
    ],
)
def test_other_files_are_overwritten_only_on_request(make, tmp_path):
    make(path := tmp_path / "net.py")
    before = contents(tmp_path)
    with pytest.raises(TrtDslError, match="overwrite=True"):
        scaled(2).to_python(path)
    assert contents(tmp_path) == before
    assert scaled(2).to_python(path, overwrite=True) == path.read_text()


def test_its_own_untouched_files_are_replaced(tmp_path):
    for factor in (1, 2):
        written = through_source(scaled(factor), tmp_path)
        assert written.evaluate(np.ones((1, 2))).tolist() == [[factor, factor]]
