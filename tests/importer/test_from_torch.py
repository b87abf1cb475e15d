import ast
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trtdsl
from tests.support.checks import assert_close, expected, network, through_source
from tests.support.randomise import randomise
from trtdsl import TrtDslError, TrtDslWarning, from_torch, layers, load_weights, models, ops
from weights.classic_unet import ClassicUNet


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def assigns(x):
    y = x.clone()
    y[:, 1:3] *= 2
    y[:, 0] = 1
    return y.relu_()


def pads_like_tensorflow(x):
    extra = math.ceil(x.shape[2] / 4) * 4 - x.shape[2]
    return F.pad(x, (0, 0, extra // 2, extra - extra // 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear", recompute_scale_factor=True),
        lambda x: F.interpolate(x, scale_factor=1.7, mode="nearest-exact"),
        lambda x: F.interpolate(x, (5, 4), mode="bicubic", antialias=True),
        lambda x: F.interpolate(x[:, :, ::2], x.shape[2:], mode="bilinear", align_corners=True),
        lambda x: F.normalize(x) + torch.zeros_like(x) + x.var((2, 3), keepdim=True),
        lambda x: torch.einsum("nchw,ndhw->ncd", x, x).softmax(-1),
        lambda x: x.max(1).values - x.mean() + torch.arange(x.shape[3]) / x.shape[3],
        lambda x: torch.lerp(x, x * x, 0.3).masked_fill(x > 0.5, 0),
        lambda x: (x > 0.5).softmax(1, torch.float32),
        lambda x: (x * 9).long().masked_fill(x > 0.5, 2.5),
        lambda x: x.mean((2, 3), keepdim=True).squeeze(-1),
        lambda x: F.layer_norm(x.permute(0, 2, 3, 1), [4]).reshape(x.shape[0], -1, 4),
        assigns,
        pads_like_tensorflow,
    ],
)
def test_functions_keep_their_meaning_at_other_sizes(function):
    net = from_torch(Calls(function), torch.rand(1, 4, 14, 10))
    x = torch.rand(3, 4, 21, 17)
    assert_close(net.evaluate(x), function(x))


def test_the_result_is_an_ordinary_network(tmp_path):
    x = torch.rand(1, 3, 24, 20)
    model = randomise(ClassicUNet(width=8, depth=2), x)
    from_torch(model, x).save(tmp_path / "net.safetensors")
    net = trtdsl.load_network(tmp_path / "net.safetensors")
    assert "classic_unet.py" in net.find("up1.conv.double_conv.0")[0].source
    model.up1.up.align_corners = False
    edited, x = net.update("up1.up", align_corners=False), torch.rand(2, 3, 37, 45)
    assert_close(edited.evaluate(x), expected(model, x))


def test_a_module_in_training_mode_is_not_altered():
    model, x = (
        nn.Sequential(nn.BatchNorm2d(2), nn.Dropout(), nn.ReLU().eval()),
        torch.rand(2, 2, 4, 4),
    )
    net = from_torch(model, x)
    assert [part.training for part in model.modules()] == [True, True, True, False]
    assert model[0].num_batches_tracked == 0
    assert_close(net.evaluate(x), expected(model, x))


def test_nested_inputs_and_outputs_get_names():
    class Nested(nn.Module):
        def forward(self, maps, scale, *, extra):
            return {"sum": maps["a"] + maps["b"][0] * scale, "more": [extra, -extra]}

    a, b, c = torch.rand(3, 2, 5)
    net = from_torch(Nested(), {"a": a, "b": [b]}, 2.0, extra=c)
    assert (list(net.inputs), list(net.outputs)) == (
        ["maps_a", "maps_b_0", "extra"],
        ["sum", "more_0", "more_1"],
    )
    assert_close(net.evaluate(a, b, c), [a + 2 * b, c, -c])


def test_a_branch_on_the_size_is_not_assumed_for_other_sizes():
    net = from_torch(Calls(lambda x: x * 2 if x.shape[2] > 8 else x), torch.rand(1, 1, 12, 12))
    assert_close(net.evaluate(x := torch.rand(1, 1, 9, 3)), x * 2)
    with pytest.raises(TrtDslError, match="this size"):
        net.evaluate(torch.rand(1, 1, 8, 12))


def test_a_size_with_a_branch_that_a_network_cannot_check_is_fixed():
    def function(x):
        return x * 2 if x.shape[2] ** 0.5 > 3 else x

    with pytest.warns(TrtDslWarning, match="fixes dimension 2 of the input 'x' at 12"):
        net = from_torch(Calls(function), torch.rand(1, 1, 12, 12))
    assert_close(net.evaluate(x := torch.rand(3, 1, 12, 5)), x * 2)


def test_a_size_that_the_module_all_but_fixes_is_told():
    with pytest.warns(TrtDslWarning, match="dimension 3 of the input 'x' between 28 and 41"):
        net = from_torch(Calls(lambda x: x * int(x.shape[3] // 14)), torch.rand(1, 1, 12, 30))
    assert_close(net.evaluate(x := torch.rand(1, 1, 5, 41)), x * 2)


def test_a_size_that_the_module_fixes_is_told():
    with pytest.warns(TrtDslWarning, match="fixes dimension 2"):
        from_torch(nn.Linear(5, 2), torch.rand(2, 3, 5))
    net = from_torch(nn.Linear(5, 2), torch.rand(2, 3, 5), dynamic={"input": ("n", "t", 5)})
    assert net.evaluate(torch.rand(1, 7, 5)).shape == (1, 7, 2)


@pytest.mark.parametrize(
    ("function", "fixed"),
    [
        (lambda x: x.squeeze(0).argmax(0), [0]),
        (lambda x: x.squeeze().softmax(0), [0]),
        (lambda x: x.squeeze(0).permute(1, 2, 0), [0]),
        (lambda x: x * 2 if x.shape[0] == 1 else -x, [0]),
        (lambda x: x * len(x), [0]),
        (lambda x: x + torch.ones(3, 1, 1, 1), [0]),
        (lambda x: F.avg_pool2d(x, (2, 7)).squeeze(-1).softmax(-1), [3]),
    ],
)
def test_a_size_that_matters_for_being_one_is_fixed(function, fixed):
    x = torch.rand(1, 4, 14, 10)
    with pytest.warns(TrtDslWarning, match="fixes dimension"):
        net = from_torch(Calls(function), x)
    assert [dim for dim in (0, 2, 3) if isinstance(net.inputs["x"].shape[dim], int)] == fixed
    assert_close(net.evaluate(x), function(x))


def test_a_branch_on_a_larger_batch_is_not_assumed_for_a_batch_of_one():
    net = from_torch(Calls(lambda x: x * 2 if x.shape[0] == 1 else -x), torch.rand(2, 3))
    assert_close(net.evaluate(x := torch.rand(4, 3)), -x)
    with pytest.raises(TrtDslError, match="this size"):
        net.evaluate(torch.rand(1, 3))


def test_state_that_reaches_the_result_is_told():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(3))
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            self.total += x.sum(0)
            return x + self.total

    module, x = Recurrent(), torch.rand(2, 3)
    with pytest.warns(TrtDslWarning, match="changes 'total' as"):
        net = from_torch(module, x)
    assert_close(net.evaluate(x), module(x))


def test_a_custom_operator_is_mapped_by_the_decorator():
    @torch.library.custom_op("trtdsl_tests::bump", mutates_args=())
    def bump(x: torch.Tensor, by: float) -> torch.Tensor:
        return x.relu() + by

    bump.register_fake(lambda x, by: torch.empty_like(x))
    trtdsl.converter(bump)(lambda x, by: ops.relu(x) + by)
    x = torch.randn(2, 3)
    assert_close(from_torch(Calls(lambda x: bump(x, 0.5)), x).evaluate(x), bump(x, 0.5))


def test_source_has_a_function_for_each_repeated_block(tmp_path):
    net = models.unet(randomise(ClassicUNet(width=4, depth=4), x := torch.rand(1, 3, 35, 32)))
    text = net.to_python()
    assert text.count("def double_conv(") == 1
    assert text.count("layers.conv(") == 3
    written = through_source(net, tmp_path)
    assert_close(written.evaluate(x), net.evaluate(x), 0)
    assert written.metadata == net.metadata


def test_names_from_a_model_stay_data(tmp_path):
    name = "x\"]); raise SystemExit #\n'{0}\\é class"
    w = load_weights({f"{name}.{n}.weight": torch.rand(2, 2, 1, 1) for n in range(3)})

    def chain(x):
        for n in range(3):
            x = layers.conv(x, w / name / n)
        return x

    net = network(chain, (1, 2, 3, 3)).expose(**{name: "*.1"})
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(net.to_python())))
    written, x = through_source(net, tmp_path), torch.rand(1, 2, 3, 3)
    assert list(written.outputs) == ["out0", name]
    assert_close(written.evaluate(x), net.evaluate(x), 0)


@pytest.mark.parametrize(("dynamic", "is_called"), [(False, False), (True, False), (True, True)])
def test_an_ultralytics_head_is_imported_whatever_it_has_cached(dynamic, is_called):
    from ultralytics.nn.tasks import DetectionModel

    layout = {"backbone": [[-1, 1, "Conv", [8, 3, 2]]], "head": [[[0], 1, "Detect", [2]]], "nc": 2}
    x = torch.rand(1, 3, 16, 24)
    model = DetectionModel(layout, verbose=False)
    model = randomise(model, x) if is_called else model
    head = model.model[-1]
    before = dict(vars(head))
    net = from_torch(model, x, dynamic=dynamic)
    assert {k: id(v) for k, v in vars(head).items()} == {k: id(v) for k, v in before.items()}
    x = torch.rand(2, 3, 20, 12) if dynamic else x
    assert_close(net.evaluate(x)["output_0"], expected(model, x)[0])
