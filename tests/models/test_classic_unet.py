import copy

import pytest
import torch
from torch import nn

import trtdsl
from tests.support.checks import ROOT, TOLERANCES, assert_close, error, expected, run_poisoned
from tests.support.randomise import randomise
from tests.support.trained import deepcr_module
from trtdsl import TrtDslError, TrtDslWarning, models
from weights.classic_unet import ClassicUNet


def small(**options):
    model = ClassicUNet(**{"width": 8, "depth": 2} | options)
    return randomise(model, torch.rand(2, options.get("channels", 3), 32, 32))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bilinear": False},
        {"early": True},
        {"early": True, "bilinear": False, "depth": 1},
        {"channels": 1, "classes": 10, "width": 6, "depth": 5},
    ],
    ids=str,
)
@pytest.mark.parametrize("as_module", [False, True])
def test_agrees_with_pytorch(options, as_module):
    model = small(**options)
    net = models.unet(model if as_module else model.state_dict())
    for size in [(64, 64), (87, 65)]:
        x = torch.rand(2, options.get("channels", 3), *size)
        assert_close(net.evaluate(x), expected(model, x))
    assert net.build_engine().outputs["logits"].shape == (-1, options.get("classes", 2), -1, -1)


@pytest.mark.parametrize(
    ("options", "layer"),
    [
        ({"resize_mode": "nearest"}, nn.Upsample(scale_factor=2)),
        ({"align_corners": False}, nn.Upsample(scale_factor=2, mode="bilinear")),
        ({"resize_mode": "bicubic"}, nn.Upsample(None, 2, "bicubic", align_corners=True)),
    ],
)
def test_the_resize_is_taken_from_the_options_or_the_module(options, layer):
    model, x = small(), torch.rand(1, 3, 37, 40)
    model.up1.up = model.up2.up = layer
    assert_close(models.unet(model.state_dict(), **options).evaluate(x), expected(model, x))
    assert_close(models.unet(model).evaluate(x), expected(model, x))
    assert error(models.unet(model.state_dict()).evaluate(x), expected(model, x)) > 2e-2


def test_resize_options_are_refused_where_they_would_do_nothing():
    with pytest.raises(TrtDslError, match="transposed"):
        models.unet(small(bilinear=False), align_corners=False)


@pytest.mark.parametrize("group", [["0", "1"], ["0", "1", "2"]])
def test_batch_norm_already_folded(group):
    model, x = small(), torch.rand(1, 3, 20, 20)
    fused = copy.deepcopy(model)
    for name, module in list(fused.named_modules()):
        if name.endswith("double_conv"):
            groups = [group, [str(int(index) + 3) for index in group]]
            torch.ao.quantization.fuse_modules(module, groups, inplace=True)
    for source in (fused, fused.state_dict()):
        assert_close(models.unet(source).evaluate(x), expected(model, x))


def test_a_fork_is_built_as_its_modules_say():
    model, x = small(), torch.rand(1, 3, 20, 20)
    block = model.inc.double_conv
    block[0].padding_mode, block[1].eps, block[2] = "reflect", 0.1, nn.LeakyReLU(0.3)
    block[3].padding, block[3].dilation, block[4] = (2, 2), (2, 2), nn.GroupNorm(2, 8)
    model.down1.maxpool_conv[0] = nn.AvgPool2d(2)
    assert_close(models.unet(model).evaluate(x), expected(model, x))


def test_a_fork_that_cannot_be_followed_is_refused_by_name():
    model = small()
    model.inc.double_conv[2] = nn.Softshrink()
    with pytest.raises(TrtDslError, match=r"'inc.double_conv.2' is a Softshrink"):
        models.unet(model)
    model = small()
    model.final = nn.Sigmoid()
    with pytest.raises(TrtDslError, match=r"final \(Sigmoid\)"):
        models.unet(model)


def test_unused_tensors_are_refused_unless_allowed():
    state = small().state_dict() | {"aux.weight": torch.ones(2)}
    with pytest.raises(TrtDslError, match=r"aux.weight.*strict=False"):
        models.unet(state)
    with pytest.warns(TrtDslWarning, match="aux.weight"):
        net = models.unet(state, strict=False)
    net.build_engine()


def test_other_weights_are_refused():
    with pytest.raises(TrtDslError, match=r"no UNet.*'weight'"):
        models.unet(nn.Linear(2, 2).state_dict())
    with pytest.raises(TrtDslError, match=r"Linear has no layout.*no convolutions.*from_torch"):
        models.unet(nn.Linear(2, 2))


def textures():
    from safetensors.torch import load_file

    model, path = ClassicUNet(1, 3, 16, 3), ROOT / "weights/textures.safetensors"
    model.load_state_dict(load_file(path))
    return model, path


def full_size(bilinear):
    model = randomise(ClassicUNet(bilinear=bilinear), torch.rand(1, 3, 96, 96))
    return model, model.state_dict()


def named_model(name, request):
    if name == "deepcr":
        return deepcr_module(request.getfixturevalue("checkpoints"))
    return textures() if name == "textures" else full_size(name == "bilinear")


@pytest.mark.parametrize("name", ["deepcr", "textures"])
def test_trained_models(name, request):
    model, source = named_model(name, request)
    x = torch.rand(1, 1, 87, 65)
    assert_close(trtdsl.models.load(source).evaluate(x), expected(model, x))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["deepcr", "textures", "bilinear", "transposed"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_on_the_gpu(name, precision, dynamic, request, record_property):
    model, source = named_model(name, request)
    net = models.unet(source)
    for size in [(512, 512), (87, 65)]:
        x = torch.rand(1, net.inputs["image"].shape[1], *size)
        if not dynamic or size == (512, 512):
            engine = net.build_engine(
                None if dynamic else x.shape, precision, tf32=False, verify=False
            )
        found = error(run_poisoned(engine, x), expected(model, x))
        record_property("error", found)
        assert found <= TOLERANCES[precision]


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_the_one_line_use(precision):
    model, x = small(), torch.rand(2, 3, 87, 64)
    engine = models.unet(model).build_engine(precision=precision)
    assert_close(engine(x), expected(model, x), max(TOLERANCES[precision], 1e-2))
