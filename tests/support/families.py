"""Random models from the packages that people train with, and what each is expected to return."""

import functools
from dataclasses import dataclass, field

import torch
from torch import nn

from tests.support.randomise import randomise


@dataclass
class Family:
    make: object
    shape: tuple = (1, 3, 64, 96)
    options: dict = field(default_factory=dict)
    """What a state dict doesn't tell."""

    def model(self):
        torch.manual_seed(0)
        return randomise(self.make(), torch.rand(2, *self.shape[1:]))


def smp(architecture, encoder, shape=(1, 3, 64, 96), options=None, **arguments):
    def make():
        import segmentation_models_pytorch as package

        kind = getattr(package, architecture)
        return kind(encoder, encoder_weights=None, **{"classes": 3} | arguments)

    return Family(make, shape, options or {})


def monai(architecture, shape, *arguments, options=None, **keywords):
    def make():
        from monai.networks import nets

        return getattr(nets, architecture)(len(shape) - 2, shape[1], 3, *arguments, **keywords)

    return Family(make, shape, options or {})


def nnunet(architecture, shape, strides, kernels=3, **changes):
    def make():
        from dynamic_network_architectures.architectures import unet

        is_3d = len(shape) == 5
        conv, norm = (nn.Conv3d, nn.InstanceNorm3d) if is_3d else (nn.Conv2d, nn.InstanceNorm2d)
        layers = conv, kernels, strides, 2, 3, 2, True
        style = {"norm_op": norm, "norm_op_kwargs": {"affine": True}, "nonlin": nn.LeakyReLU}
        style |= {"nonlin_kwargs": {}} | changes
        return getattr(unet, architecture)(shape[1], 3, [8, 16, 16], *layers, **style)

    return Family(make, shape)


def resnet_fpn(name, extra=None, **arguments):
    def make():
        from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
        from torchvision.ops.feature_pyramid_network import LastLevelP6P7

        last = extra and LastLevelP6P7(extra, 256)
        return resnet_fpn_backbone(backbone_name=name, weights=None, extra_blocks=last, **arguments)

    return Family(make, (1, 3, 87, 65))


def mobilenet_fpn():
    from torchvision.models.detection.backbone_utils import mobilenet_backbone

    return mobilenet_backbone(backbone_name="mobilenet_v2", weights=None, fpn=True)


def efficientnet_fpn():
    from torchvision.models import efficientnet_b0
    from torchvision.models.detection.backbone_utils import BackboneWithFPN

    taps = {"3": "0", "5": "1", "7": "2"}
    return BackboneWithFPN(efficientnet_b0().features, taps, [40, 112, 320], 32)


ODD, VOLUME, PLANE = (1, 3, 87, 65), (1, 2, 16, 24, 32), (2, 1, 48, 64)
SHALLOW = {"encoder_depth": 3, "decoder_channels": (32, 16, 16)}
FAMILIES = {
    "Unet resnet34": smp("Unet", "resnet34", ODD),
    "Unet resnext50": smp("Unet", "resnext50_32x4d"),
    "Unet mobilenet_v2": smp("Unet", "mobilenet_v2", ODD),
    "Unet efficientnet-b0": smp("Unet", "efficientnet-b0"),
    "Unet efficientnet-b2": smp("Unet", "efficientnet-b2"),
    "Unet timm-efficientnet-b1": smp("Unet", "timm-efficientnet-b1"),
    "Unet tu-resnet18d": smp("Unet", "tu-resnet18d"),
    "Unet tu-mobilenetv2": smp("Unet", "tu-mobilenetv2_100"),
    "Unet tu-tf_efficientnet": smp(
        "Unet", "tu-tf_efficientnet_b0", ODD, {"encoder": "tf_efficientnet_b0"}
    ),
    "Unet scse": smp("Unet", "resnet18", decoder_attention_type="scse", aux_params={"classes": 4}),
    "Unet shallow": smp("Unet", "resnet18", PLANE, in_channels=1, **SHALLOW),
    "Unet bilinear": smp(
        "Unet",
        "resnet18",
        options={"resize_mode": "bilinear", "final_activation": "sigmoid"},
        decoder_interpolation="bilinear",
        decoder_use_norm=False,
        activation="sigmoid",
    ),
    "UnetPlusPlus": smp("UnetPlusPlus", "resnet18"),
    "FPN resnet34": smp("FPN", "resnet34"),
    "FPN tu-efficientnet cat": smp("FPN", "tu-efficientnet_b0", decoder_merge_policy="cat"),
    "MONAI UNet": monai("UNet", PLANE, (8, 16, 32), (2, 2)),
    "MONAI UNet 3D residual": monai(
        "UNet", VOLUME, (8, 16, 32), (1, 2), num_res_units=2, options={"strides": (1, 2)}
    ),
    "MONAI UNet batch": monai(
        "UNet", PLANE, (8, 16), (2,), act="relu", norm="batch", options={"activation": "relu"}
    ),
    "MONAI BasicUNet": monai("BasicUNet", ODD, (8, 8, 16, 16, 32, 8)),
    "MONAI BasicUNet 3D": monai("BasicUNet", (1, 1, 32, 35, 48), (8,) * 6, upsample="nontrainable"),
    "MONAI DynUNet": monai("DynUNet", PLANE, [3] * 3, [1, 2, 2], [2, 2], (8, 16, 32)),
    "MONAI DynUNet 3D residual": monai(
        "DynUNet",
        VOLUME,
        [3] * 4,
        [1, (1, 2, 2), 2, 2],
        [(1, 2, 2), 2, 2],
        (8, 8, 16, 16),
        res_block=True,
        deep_supervision=True,
    ),
    "nnU-Net": nnunet("PlainConvUNet", PLANE, [1, 2, 2]),
    "nnU-Net 3D": nnunet("PlainConvUNet", VOLUME, [1, (1, 2, 2), 2], [(1, 3, 3), 3, 3]),
    "nnU-Net residual": nnunet("ResidualEncoderUNet", PLANE, [1, 2, 2]),
    "nnU-Net 3D residual": nnunet("ResidualEncoderUNet", VOLUME, [1, (1, 2, 2), 2]),
    "ResNet-50 FPN": resnet_fpn("resnet50"),
    "ResNet-18 FPN p6 from p5": resnet_fpn("resnet18", 256, returned_layers=[2, 3, 4]),
    "ResNet-18 FPN p6 from c5": resnet_fpn("resnet18", 512),
    "ResNet-152 FPN": resnet_fpn("resnet152"),
    "MobileNetV2 FPN": Family(mobilenet_fpn),
    "EfficientNet FPN": Family(efficientnet_fpn),
}


def yolo(name, shallow=False, **arguments):
    """A random YOLO from Ultralytics' own description of it, such as "yolov8n-seg".

    `shallow` puts its head on four convolutions.
    """
    from ultralytics.nn import tasks

    kinds = {"seg": "Segmentation", "pose": "Pose", "obb": "OBB", "cls": "Classification"}
    kinds |= {"world": "World", "rtdetr": "RTDETRDetection"}
    kind = next((kind for word, kind in kinds.items() if f"-{word}" in f"-{name}"), "Detection")
    layers = tasks.yaml_model_load(f"{name}.yaml")
    if shallow:
        source, *head = layers["head"][-1]
        layers["backbone"] = [[-1, 1, "Conv", [256, 5, 8]]] + [[-1, 1, "Conv", [256, 3]]] * 3
        layers["head"] = [[[3] if isinstance(source, list) else -1, *head]]
    torch.manual_seed(0)
    model = getattr(tasks, f"{kind}Model")(layers, verbose=False, **{"nc": 7} | arguments)
    return randomise(model, torch.rand(2, 3, 128, 128))


@functools.cache
def bus_photo():
    from ultralytics.utils import ASSETS

    return ASSETS / "bus.jpg"
