"""Constructor arguments that change what a model computes, but not its keys."""

import json

import pytest
import torch

from tests.support.checks import assert_close, error, expected
from tests.support.families import PLANE, SHALLOW, monai, nnunet, smp
from tests.support.ways import guesses_allowed
from trtdsl import TrtDslError, load_weights, models

pytestmark = guesses_allowed

STRIDES, WIDTHS = [1, 2, 2], (4, 8, 8)
MAX_SIGMOID = {"pooling": "max", "activation": "sigmoid"}


def small_unet(**arguments):
    return monai("UNet", PLANE, WIDTHS, (2, 2), **arguments)


def small_smp(encoder="resnet18", **arguments):
    return smp("Unet", encoder, **SHALLOW, **arguments)


VARIANTS = {
    "nonlin first": (nnunet("PlainConvUNet", PLANE, STRIDES, nonlin_first=True), "AN"),
    "nnU-Net, no norm": (nnunet("PlainConvUNet", PLANE, STRIDES, norm_op=None), "A"),
    "residual, no activation": (nnunet("ResidualEncoderUNet", PLANE, STRIDES, nonlin=None), "N"),
    "MONAI, activation first": (small_unet(adn_ordering="ADN", dropout=0.1), "ADN"),
    "MONAI, no norm": (small_unet(norm=None), "A"),
    "MONAI, neither": (small_unet(norm=None, act=None), ""),
    "BasicUNet, no norm": (monai("BasicUNet", PLANE, (4,) * 6, norm=None), "A"),
}


def agrees_when_told(family, **options):
    model, x = family.model(), torch.rand(family.shape)
    wanted = expected(model, x)
    assert_close(models.load(model).evaluate(x), wanted, 1e-4)
    assert_close(models.load(model.state_dict(), **options).evaluate(x), wanted, 1e-4)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_order_of_norm_and_activation(name):
    family, order = VARIANTS[name]
    agrees_when_told(family, adn_ordering=order)


@pytest.mark.parametrize(
    ("name", "planned"),
    [
        ("nonlin first", {"nonlin_first": True}),
        ("nnU-Net, no norm", {"norm_op": None}),
        ("residual, no activation", {"nonlin": None}),
    ],
)
def test_the_plans_tell_the_order(name, planned):
    model, x = VARIANTS[name][0].model(), torch.rand(PLANE)
    plans = {"configurations": {"2d": {"architecture": {"arch_kwargs": planned}}}}
    checkpoint = {
        "network_weights": model.state_dict(),
        "init_args": {"plans": plans, "configuration": "2d"},
    }
    assert_close(models.unet(checkpoint).evaluate(x), expected(model, x), 1e-4)
    assert error(models.unet(model.state_dict()).evaluate(x), expected(model, x)) > 2e-2


def test_the_order_survives_extraction(tmp_path):
    model, x = VARIANTS["nonlin first"][0].model(), torch.rand(PLANE)
    load_weights(model).save(tmp_path / "w.safetensors")
    assert_close(models.unet(tmp_path / "w.safetensors").evaluate(x), expected(model, x), 1e-4)


@pytest.mark.parametrize(
    ("order", "message"), [("NN", "adn_ordering can't be 'NN'"), (3, "can't be 3"), ("N", "adn.A")]
)
def test_an_order_that_does_not_fit_is_refused(order, message):
    with pytest.raises(TrtDslError, match=message):
        models.unet(small_unet().make().state_dict(), adn_ordering=order)


def test_swish_with_a_slope():
    agrees_when_told(small_unet(act=("swish", {"alpha": 2.0})), activation=("swish", 2.0))


def test_a_residual_dynunet_whose_bottleneck_keeps_the_shape():
    agrees_when_told(monai("DynUNet", PLANE, [3] * 3, [1, 2, 1], [2, 1], WIDTHS, res_block=True))


def test_the_classification_head():
    family = small_smp(aux_params={"classes": 2} | MAX_SIGMOID)
    agrees_when_told(family, aux_params=MAX_SIGMOID)
    with pytest.raises(TrtDslError, match="pooling of aux_params"):
        models.unet(family.make().state_dict(), aux_params={"pooling": "maximum"})
    with pytest.raises(TrtDslError, match="no classification head"):
        models.unet(small_smp().make().state_dict(), aux_params=MAX_SIGMOID)


def test_an_fpn_on_a_shallow_encoder():
    agrees_when_told(smp("FPN", "resnet18", encoder_depth=4))


def test_a_block_whose_shortcut_is_off():
    model, x = small_smp("tu-mobilenetv2_050").model(), torch.rand(1, 3, 32, 32)
    model.encoder.model.blocks[1][1].has_skip = False
    assert_close(models.unet(model).evaluate(x), expected(model, x), 1e-4)


@pytest.mark.parametrize("encoder", ["efficientnet-b0", "tu-tf_efficientnet_lite0"])
def test_a_pickled_encoder_from_tensorflow_keeps_its_dilation(encoder):
    family = smp("Unet", encoder, output_stride=16, decoder_channels=(4,) * 5)
    model, x = family.model(), torch.rand(family.shape)
    assert_close(models.unet(model).evaluate(x), expected(model, x), 1e-4)


def test_the_epsilons_in_config_json(tmp_path):
    norm = {"type": "batchnorm", "eps": 0.3}
    family = small_smp("tu-mobilenetv2_050", bn_eps=0.1, decoder_use_norm=norm, drop_path_rate=0.1)
    model, x = family.model(), torch.rand(family.shape)
    model.save_pretrained(tmp_path)
    assert_close(models.unet(tmp_path).evaluate(x), expected(model, x), 1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"output_stride": 16}, "output_stride"),
        ({"act_layer": "gelu", "pad_type": "same"}, "'act_layer'.*'pad_type'"),
        ({"decoder_use_norm": "inplace"}, "decoder_use_norm"),
        ({"decoder_use_norm": {"type": "batchnorm", "track_running_stats": False}}, "use_norm"),
        ({"encoder_name": "tu-efficientnet_blur_b0"}, "anti-aliased"),
        ({"encoder_name": "tu-resnetaa34d"}, "anti-aliased"),
    ],
)
def test_what_config_json_sets_is_never_ignored(changes, message, tmp_path):
    small_smp("tu-mobilenetv2_050").make().save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(TrtDslError, match=message):
        models.unet(tmp_path)


def test_mobilenet_v1_is_not_taken_for_v2():
    with pytest.raises(TrtDslError, match="neither MobileNetV2"):
        models.unet(small_smp("tu-mobilenetv1_100").make().state_dict())
