"""The real checkpoints. Each function gives the network, an input, and PyTorch's result."""

import torch

from tests.support.checks import ROOT, expected
from tests.support.custom_models import Denoiser
from tests.support.families import bus_photo
from trtdsl import models
from trtdsl.cli.sources import open_network
from trtdsl.vision import read_image
from weights.classic_unet import ClassicUNet


def _photo():
    return torch.tensor(read_image(bus_photo())[300:940, 100:740]).permute(2, 0, 1)[None] / 255


def deepcr_module(folder):
    model, path = ClassicUNet(1, 1, 32, 1, bilinear=False, early=True), folder / "deepcr-mask.pth"
    state = torch.load(path, "cpu", weights_only=True)
    model.load_state_dict({k[len("module.") :].replace("up8", "up1"): v for k, v in state.items()})
    return model, path


def deepcr(folder):
    (model, path), x = deepcr_module(folder), _photo()[:, :1] * 100
    return models.unet(path), x, expected(model, x)


def denoiser(folder):
    path, model, x = folder / "noise2noise-gaussian.pt", Denoiser(), _photo()
    model.load_state_dict(torch.load(path, "cpu", weights_only=True))
    return open_network(f"{ROOT}/models/denoiser.py", path), x, expected(model, x)


def yolov8n(folder):
    path, x = folder / "yolov8n-147-classes.pt", _photo()
    model = torch.load(path, weights_only=False)["model"].float()
    return models.yolo(path), x, expected(model, x)[0]


def yolov5n(folder):
    """tests/models/test_yolov5.py holds the reference to the package's own classes."""
    net, x = models.yolo(folder / "yolov5n-coco.pt"), _photo()
    return net, x, net.evaluate(x)


TRAINED = {each.__name__: each for each in (deepcr, denoiser, yolov8n, yolov5n)}
