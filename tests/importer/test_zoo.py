"""Models that no built-in builder knows."""

import subprocess
import sys

import pytest
import torch

from tests.support.checks import assert_close, error, expected, run_poisoned, through_source
from tests.support.families import Family, monai, smp
from tests.support.ways import with_slow
from trtdsl import TrtDslWarning, from_torch


def torchvision(name):
    def make():
        from torchvision.models import segmentation

        return getattr(segmentation, name)(weights_backbone=None, num_classes=3)

    return Family(make, (1, 3, 96, 128))


def timm(name):
    def make():
        import timm

        return timm.create_model(name, features_only=True)

    return Family(make)


def segresnet():
    from monai.networks.nets import SegResNet

    return SegResNet(3, in_channels=2, out_channels=3)


def swin_unetr():
    from monai.networks.nets import SwinUNETR

    return SwinUNETR(1, 3, feature_size=12)


DECODERS = (
    "Unet UnetPlusPlus FPN DeepLabV3 DeepLabV3Plus PSPNet PAN Linknet MAnet UPerNet Segformer"
)
ZOO = {
    **{
        name: smp(name, "resnet18", (1, 3, 256, 288) if name == "PAN" else (1, 3, 96, 128))
        for name in DECODERS.split()
    },
    **{
        name: torchvision(name)
        for name in ("fcn_resnet50", "deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large")
    },
    "DPT": smp("DPT", "tu-vit_tiny_patch16_224", (1, 3, 224, 224)),
    "SwinUNETR": Family(swin_unetr, (1, 1, 64, 64, 64)),
    "AttentionUnet": monai("AttentionUnet", (1, 1, 48, 64), (8, 16, 32), (2, 2)),
    "SegResNet": Family(segresnet, (1, 2, 16, 24, 32)),
    **{name: timm(name) for name in ("convnext_atto", "regnety_002", "hrnet_w18_small")},
}
DYNAMIC = (
    "DeepLabV3Plus",
    "PSPNet",
    "Linknet",
    "lraspp_mobilenet_v3_large",
    "AttentionUnet",
    "SegResNet",
    "convnext_atto",
)
SLOW = (
    *("Unet", "UnetPlusPlus", "FPN", "DeepLabV3", "Linknet", "UPerNet", "AttentionUnet"),
    *("fcn_resnet50", "lraspp_mobilenet_v3_large", "SegResNet", "hrnet_w18_small"),
    *("DPT", "SwinUNETR", "MAnet", "PAN", "deeplabv3_mobilenet_v3_large", "regnety_002"),
)
WRITTEN = ("DeepLabV3Plus", "convnext_atto", "SegResNet", "regnety_002", "MAnet")


def imported(name):
    model, x = ZOO[name].model(), torch.rand(ZOO[name].shape)
    net = from_torch(model, x, dynamic=name in DYNAMIC)
    if name in DYNAMIC:
        x = torch.rand(3, x.shape[1], *(size + 32 for size in x.shape[2:]))
    return net, x, expected(model, x)


@pytest.mark.parametrize("name", with_slow(ZOO, SLOW))
def test_imports_unchanged(name, tmp_path):
    net, x, wanted = imported(name)
    assert_close(net.evaluate(x), wanted, 1e-4)
    assert net.build_engine(verify=False).outputs.keys() == net.outputs.keys()
    if name in WRITTEN:
        assert_close(through_source(net, tmp_path).evaluate(x), net.evaluate(x), 0)
        rules = ["--isolated", "--select", "E,F,W,I,B,UP", tmp_path / "written.py"]
        subprocess.run([sys.executable, "-m", "ruff", "check", *rules], check=True)


def test_it_has_every_architecture_of_segmentation_models_pytorch():
    import segmentation_models_pytorch as package

    assert {kind.__name__ for kind in package.MODEL_ARCHITECTURES_MAPPING.values()} <= ZOO.keys()


@pytest.mark.slow
def test_swin_unetr_keeps_its_windows_and_takes_any_batch():
    model, x = ZOO["SwinUNETR"].model(), torch.rand(2, 1, 64, 64, 64)
    with pytest.warns(TrtDslWarning, match="fixes dimension [234] of the input 'x_in' at 64"):
        net = from_torch(model, x[:1])
    assert_close(net.evaluate(x), expected(model, x), 1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", ZOO)
def test_on_the_gpu(name, precision, record_property):
    net, x, wanted = imported(name)
    engine = net.build_engine(precision=precision, verify=False)
    record_property("error", found := error(run_poisoned(engine, x), wanted))
    assert found <= 1e-2
