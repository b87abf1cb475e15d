"""Every key of a file is used or accounted for, its settings are followed, its guesses said."""

import json
import re

import pytest
import safetensors.torch
import torch
from torch import nn

from tests.models.test_classic_unet import small
from tests.support.checks import assert_close, expected, network
from tests.support.families import FAMILIES, PLANE, SHALLOW, monai, nnunet, smp
from trtdsl import TrtDslError, TrtDslWarning, from_torch, layers, load_weights, models

SMALL = {
    "classic": lambda: small(depth=1, width=2),
    "early classic": lambda: small(depth=1, width=2, early=True, bilinear=False),
    "MONAI": monai("UNet", PLANE, (2, 4, 4), (2, 2), norm="batch").make,
}


def under(prefix, model):
    return {prefix + key: value for key, value in model.state_dict().items()}


def without(state, start):
    return {key: value for key, value in state.items() if not f"{key}.".startswith(f"{start}.")}


@pytest.mark.parametrize("name", SMALL)
def test_no_key_or_norm_can_be_lost_unnoticed(name):
    model = SMALL[name]()
    keys = [key for key in model.state_dict() if "num_batches" not in key]
    norms = [path for path, part in model.named_modules() if isinstance(part, nn.BatchNorm2d)]
    for lost in [*keys, *norms]:
        is_conv_weight = lost in keys and model.state_dict()[lost].ndim > 1
        named = None if is_conv_weight else re.escape(lost.removeprefix("model."))
        with pytest.raises(TrtDslError, match=named):
            models.unet(without(model.state_dict(), lost))


@pytest.mark.parametrize(
    "lost",
    [
        "encoder.layer1.1",
        "encoder.layer2.0.bn2",
        "decoder.blocks.1.conv1.1",
        "segmentation_head.0.bias",
    ],
)
def test_lost_parts_of_an_encoder_or_decoder_are_named(lost):
    state = smp("Unet", "resnet34", **SHALLOW).make().state_dict()
    with pytest.raises(TrtDslError, match=f"lacks '{lost}"):
        models.unet(without(state, lost))


def test_a_model_that_really_lacks_a_key():
    model, x = small(), torch.rand(1, 3, 8, 8)
    model.outc.conv.bias = None
    with pytest.warns(TrtDslWarning, match="lacks 'outc.conv.bias'"):
        assert_close(models.unet(model.state_dict(), strict=False).evaluate(x), expected(model, x))


def test_a_batch_norm_that_uses_the_batch_is_refused():
    model = small()
    model.inc.double_conv[1] = nn.BatchNorm2d(8, affine=False, track_running_stats=False)
    with pytest.raises(TrtDslError, match=r"'inc.double_conv.1' has no running statistics"):
        models.unet(load_weights(model))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_weights_that_are_not_finite_are_named(value, dtype, cli):
    model = small().to(dtype)
    model.inc.double_conv[0].weight.data[0, 0, 0, 0] = value
    torch.save(model.state_dict(), "unet.pth")
    assert "'inc.double_conv.0.weight'" in cli("build", "unet.pth", status=1)


def test_weights_that_are_not_finite_in_the_dsl_and_in_an_import():
    layer, x = nn.Conv2d(1, 1, 1), torch.rand(1, 1, 4, 4)
    layer.bias.data[0] = torch.nan
    with pytest.raises(TrtDslError, match="NaN or infinity in 'bias'"):
        network(lambda x: layers.conv(x, load_weights(layer)), x.shape).evaluate(x)
    with pytest.raises(TrtDslError, match="NaN or infinity in 'bias'"):
        from_torch(layer, x)


def test_a_variance_that_overflowed_is_said():
    model, x = small(), torch.rand(1, 3, 8, 8)
    model.inc.double_conv[1].running_var[0] = torch.inf
    with pytest.warns(TrtDslWarning, match="infinity in 'inc.double_conv.1.running_var'"):
        assert_close(models.unet(model.state_dict()).evaluate(x), expected(model, x))


@pytest.mark.parametrize("prefix", ["", "model.", "net.", "module.unet.", "a.b._orig_mod."])
def test_any_prefix_beside_a_loss(prefix):
    model, x = small(), torch.rand(1, 3, 8, 8)
    extra = {"criterion.pos_weight": torch.ones(1), "val_metrics.iou.total": torch.ones(1)}
    net = models.load({"state_dict": under(prefix, model) | extra, "names": ["a", "b"]})
    assert_close(net.evaluate(x), expected(model, x))
    assert (net.layers[0].name, net.metadata["names"]) == ("inc.double_conv.0", ["a", "b"])


def test_a_sequential_may_have_had_steps_with_no_keys():
    with pytest.warns(TrtDslWarning, match="out of a Sequential, at '1'"):
        models.load(nn.Sequential(nn.Tanh(), small()).state_dict())


def test_an_average_beside_the_model(cli):
    model, average, x = small(), small(width=4), torch.rand(1, 3, 8, 8)
    state = under("model.", model) | under("ema.module.", average)
    torch.save({"state_dict": state | {"ema.n_averaged": torch.ones(())}}, "last.ckpt")
    with pytest.warns(TrtDslWarning, match="Took the EMA.*entry='model'"):
        assert_close(models.load("last.ckpt").evaluate(x), expected(average, x))
    for entry, wanted in [("model", model), ("state_dict.ema.module", average)]:
        net = models.load(load_weights("last.ckpt", entry=entry))
        assert_close(net.evaluate(x), expected(wanted, x))
    with pytest.warns(TrtDslWarning, match="Left out 'ema.shadow.0'"):
        net = models.load(under("model.", model) | {"ema.shadow.0": torch.ones(2)})
    assert_close(net.evaluate(x), expected(model, x))


def test_what_inference_may_use_beside_the_model_is_never_dropped():
    model = small()
    with pytest.raises(TrtDslError, match=r"beside it 'mean'.*strict=False"):
        models.load(under("model.", model) | {"mean": torch.ones(3)})
    with pytest.raises(TrtDslError, match="several models: 'coarse', 'fine'"):
        models.load(under("coarse.", model) | under("fine.", model))
    with pytest.raises(TrtDslError, match=r"has no 'ema.conv.weight'"):  # an attention block
        models.load(model.state_dict() | {"ema.conv.weight": torch.ones(1)})
    with pytest.warns(TrtDslWarning, match="left out 'head'"):
        models.load({"model": model.state_dict(), "head": nn.Linear(1, 1).state_dict()})


@pytest.mark.parametrize(
    ("saved", "names"),
    [
        ({1: "fg", 0: "bg"}, ["bg", "fg"]),
        ({"fg": 1, "bg": 0}, ["bg", "fg"]),
        ({1: "fg"}, ["0", "fg"]),
        ({str(n): f"c{n}" for n in sorted(range(11), key=str)}, [f"c{n}" for n in range(11)]),
    ],
)
def test_class_names_go_by_index(saved, names):
    checkpoint = {"model": small(classes=len(names)).state_dict(), "names": saved}
    assert models.load(checkpoint).metadata["names"] == names


def test_config_json_beside_a_file_of_any_name(tmp_path):
    family = smp("Unet", "resnet18", **SHALLOW, decoder_interpolation="bilinear", activation="tanh")
    model, x = family.model(), torch.rand(1, 3, 16, 16)
    model.save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "best.safetensors")
    torch.save({"state_dict": under("net.", model), "config": {"lr": 1}}, tmp_path / "last.ckpt")
    for name in ("best.safetensors", "last.ckpt"):
        assert_close(models.load(tmp_path / name).evaluate(x), expected(model, x), 1e-4)

    other = smp("Unet", "resnet18", **SHALLOW, classes=1).model()
    safetensors.torch.save_file(other.state_dict(), tmp_path / "other.safetensors")
    with pytest.warns(TrtDslWarning, match="'classes' is another model's|Assumed") as said:
        net = models.load(tmp_path / "other.safetensors")
    assert len(said) == 2
    assert_close(net.evaluate(x), expected(other, x), 1e-4)


def planned(**arguments):
    return {"configurations": {"2d": {"architecture": {"arch_kwargs": arguments}}}}


def test_the_norm_and_activation_in_nnunet_plans(tmp_path):
    model, x = nnunet("PlainConvUNet", PLANE, [2, 2, 2]).model(), torch.rand(PLANE)
    for block in [part for part in model.modules() if hasattr(part, "all_modules")]:
        block.norm = block.all_modules[1] = nn.GroupNorm(2, block.norm.num_features, 0.01)
        block.nonlin = block.all_modules[2] = nn.ELU(0.3)
    arguments = {
        "strides": [[2, 2]] * 3,
        "norm_op": "torch.nn.modules.normalization.GroupNorm",
        "norm_op_kwargs": {"num_groups": 2, "eps": 0.01},
        "nonlin": "torch.nn.ELU",
        "nonlin_kwargs": {"alpha": 0.3},
    }

    def checkpoint(**changes):
        given = {"plans": planned(**arguments | changes), "configuration": "2d"}
        return {"network_weights": model.state_dict(), "init_args": given}

    (tmp_path / "fold_0").mkdir()
    (tmp_path / "plans.json").write_text(json.dumps(planned(**arguments)))
    torch.save(model.state_dict(), tmp_path / "fold_0/bare.pth")
    for source in (checkpoint(), tmp_path / "fold_0/bare.pth"):
        assert_close(models.unet(source).evaluate(x), expected(model, x), 1e-4)
    with pytest.raises(TrtDslError, match="plans name the norm LayerNorm"):
        models.unet(checkpoint(norm_op="torch.nn.LayerNorm"))


def test_guesses_are_said_until_the_options_settle_them():
    family = monai("UNet", PLANE, (4, 8, 8), (2, 1), norm=("group", {"num_groups": 2}))
    model, x = family.model(), torch.rand(PLANE)
    with pytest.warns(TrtDslWarning, match=r"norm_groups=0 \(instance norm\).*strides=\(2, 2\)"):
        models.unet(model.state_dict())
    net = models.unet(model.state_dict(), strides=(2, 1), norm_groups=2, adn_ordering="NDA")
    assert_close(net.evaluate(x), expected(model, x), 1e-4)


@pytest.mark.parametrize(
    ("name", "guess"),
    [
        ("Unet shallow", "resize_mode='nearest', final_activation='identity'"),
        ("MONAI BasicUNet", "activation=('leaky_relu', 0.1)"),
        ("MONAI DynUNet", "strides=[1, (2, 2), (2, 2)]"),
        ("nnU-Net", "adn_ordering='NDA'"),
        ("MobileNetV2 FPN", "return_layers=['14', '18']"),
    ],
)
def test_each_family_says_its_guesses(name, guess):
    with pytest.warns(TrtDslWarning, match=re.escape(guess)):
        models.load(FAMILIES[name].make().state_dict())
