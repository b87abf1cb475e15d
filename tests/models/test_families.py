"""UNets and FPNs against their own packages."""

import pytest
import torch

from tests.support.checks import as_built, assert_close, error, expected, run_poisoned
from tests.support.families import FAMILIES, smp
from tests.support.ways import guesses_allowed, in_four_ways, inputs_like, with_slow
from trtdsl import TrtDslError, load_weights, models

pytestmark = guesses_allowed

WITH_A_RANGE = (
    "Unet resnet34",
    "Unet mobilenet_v2",
    "FPN resnet34",
    "ResNet-50 FPN",
    "MONAI UNet",
    "nnU-Net 3D",
)


@pytest.mark.parametrize("name", with_slow(FAMILIES, ["ResNet-152 FPN", "Unet efficientnet-b2"]))
def test_agrees_with_its_package(name):
    family = FAMILIES[name]
    model, x = family.model(), torch.rand(family.shape)
    wanted = expected(model, x)
    assert_close(models.load(model).evaluate(x), wanted, 1e-4)
    net = (models.fpn if "FPN" in name else models.unet)(model.state_dict(), **family.options)
    assert_close(net.evaluate(x), wanted, 1e-4)
    assert_close(as_built(net, x.shape).evaluate(x), wanted, 1e-4)
    shape = None if name in WITH_A_RANGE else x.shape  # which builds sooner
    assert net.build_engine(shape, verify=False).outputs.keys() == net.outputs.keys()


@pytest.mark.gpu
@in_four_ways
@pytest.mark.parametrize("name", FAMILIES)
def test_on_the_gpu(name, precision, dynamic, record_property):
    family = FAMILIES[name]
    model, x = family.model(), torch.rand(family.shape)
    shape = None if dynamic else x.shape
    engine = models.load(model).build_engine(shape, precision, tf32=False, verify=False)
    found = max(error(run_poisoned(engine, y), expected(model, y)) for y in inputs_like(x, dynamic))
    record_property("error", found)
    assert found <= (1e-4 if precision == "fp32" else 1e-2)


@pytest.mark.parametrize("name", ["Unet resnet34", "FPN resnet34", "ResNet-18 FPN p6 from c5"])
def test_a_wrong_resize_mode_is_noticed(name):
    model, x = FAMILIES[name].model(), torch.rand(FAMILIES[name].shape)
    assert error(models.load(model, resize_mode="bilinear").evaluate(x), expected(model, x)) > 2e-2


def test_a_save_pretrained_folder_and_its_extract(tmp_path, cli):
    family = smp("Unet", "resnet18", decoder_interpolation="bilinear", activation="softmax2d")
    model, x = family.model(), torch.rand(family.shape)
    model.save_pretrained(tmp_path / "my model")
    config = tmp_path / "my model" / "config.json"
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n\r\n"))
    cli("extract", "my model")
    for source in ("my model", "my model/model.safetensors", "my model.safetensors"):
        assert_close(models.unet(tmp_path / source).evaluate(x), expected(model, x), 1e-4)
    config.write_text("{")
    with pytest.raises(TrtDslError, match=r"config\.json is not valid JSON"):
        models.unet(tmp_path / "my model")


def test_a_trained_encoder():
    import segmentation_models_pytorch
    import skimage.data

    model = segmentation_models_pytorch.Unet("tu-resnet18.a1_in1k", classes=2)
    x = torch.tensor(skimage.data.astronaut()[::4, ::4]).permute(2, 0, 1)[None] / 64 - 2
    assert model.encoder.model.bn1.num_batches_tracked > 0
    assert_close(models.unet(model.state_dict()).evaluate(x), expected(model, x), 1e-4)


def test_an_nnunet_checkpoint_with_its_plans(tmp_path):
    family = FAMILIES["nnU-Net"]
    model, x = family.model(), torch.rand(family.shape)
    for module in model.modules():
        module.negative_slope = 0.2
    planned = {"nonlin": "torch.nn.LeakyReLU", "nonlin_kwargs": {"negative_slope": 0.2}}
    configurations = {
        "2d": {"architecture": {"arch_kwargs": planned}},
        "b": {"inherits_from": "2d"},
    }
    labels = {"labels": {"liver": 1, "background": 0, "tumour": 2}}
    arguments = {
        "plans": {"configurations": configurations},
        "configuration": "b",
        "dataset_json": labels,
    }
    torch.save(
        {"network_weights": model.state_dict(), "init_args": arguments}, tmp_path / "final.pth"
    )
    net = models.load(tmp_path / "final.pth")
    assert_close(net.evaluate(x), expected(model, x), 1e-4)
    assert net.metadata["names"] == ["background", "liver", "tumour"]


def test_old_torchvision_keys():
    model, x = FAMILIES["ResNet-18 FPN p6 from c5"].model(), torch.rand(1, 3, 64, 64)
    state = {
        key.replace(".0.weight", ".weight").replace(".0.bias", ".bias")
        if "r_blocks" in key
        else key: value
        for key, value in model.state_dict().items()
    }
    assert "fpn.inner_blocks.0.weight" in state
    assert_close(models.fpn(state).evaluate(x), expected(model, x), 1e-4)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (smp("Unet", "vgg11"), "is no ResNet"),
        (smp("Unet", "tu-seresnet18"), "layer1.0.se.fc1.weight"),
        (smp("Unet", "tu-mobilenetv3_small_050"), "neither MobileNetV2"),
        (smp("Linknet", "resnet18"), "no model that trtdsl knows"),
        (smp("MAnet", "resnet18"), "decoder"),
        (FAMILIES["MONAI UNet batch"], "Name its activation"),
    ],
)
def test_what_is_not_covered_is_refused(family, message):
    with pytest.raises(TrtDslError, match=message):
        models.load(family.make().state_dict())


def test_an_option_of_another_layout_is_refused():
    with pytest.raises(TrtDslError, match="nnU-Net has no option 'resize_mode'"):
        models.unet(load_weights(FAMILIES["nnU-Net"].make()), resize_mode="nearest")
