"""One input and the model's own output settle what a state dict can't tell."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.models.test_classic_unet import small
from tests.models.test_own_unets import pasted
from tests.support import own_unets
from tests.support.checks import assert_close, expected
from tests.support.families import PLANE, SHALLOW, monai, smp, yolo
from tests.support.randomise import randomise
from trtdsl import TrtDslError, TrtDslWarning, models

quiet = pytest.mark.filterwarnings("ignore:The example can't tell")


def changed(model, kind, make):
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, kind):
                setattr(parent, name, make())
    return model


def trained(family):
    return randomise(family.make(), torch.rand(family.shape))


CASES = {
    "a resize": (
        lambda: changed(small(), nn.Upsample, lambda: nn.Upsample(None, 2, "bilinear", False)),
        {"align_corners": False},
    ),
    "a fork with the package's keys": (
        lambda: changed(small(), nn.ReLU, nn.SiLU),
        {"activation": "silu", "down": "pool"},
    ),
    "MONAI": (
        lambda: trained(
            monai("UNet", PLANE, (4, 8, 8), (2, 1), norm=("group", {"num_groups": 2}), act="elu")
        ),
        {"strides": (2, 1), "norm_groups": 2, "activation": "elu"},
    ),
    "segmentation-models-pytorch": (
        lambda: trained(
            smp(
                "Unet",
                "resnet18",
                activation="sigmoid",
                decoder_interpolation="bilinear",
                **SHALLOW,
            )
        ),
        {"final_activation": "sigmoid", "resize_mode": "bilinear"},
    ),
    "an FPN": (lambda: trained(smp("FPN", "resnet18", upsampling=2)), {"upsampling": 2}),
}


@quiet
@pytest.mark.parametrize("name", CASES)
def test_a_known_family_gets_its_options(name, capsys):
    make, wanted = CASES[name]
    model = make()
    channels = next(x for x in model.parameters() if x.ndim == 4).shape[1]
    x, other = torch.rand(1, channels, 64, 96), torch.rand(1, channels, 32, 64)
    net = models.load(model.state_dict(), example=(x, expected(model, x)))
    options = pasted(capsys.readouterr().out)
    assert options.items() >= wanted.items()
    for each in (net, models.load(model.state_dict(), **options)):
        assert_close(each.evaluate(other), expected(model, other), 1e-4)


@quiet
def test_a_yolo_gets_its_activation():
    model, x = changed(yolo("yolov8n"), nn.SiLU, nn.ReLU), torch.rand(1, 3, 64, 96)
    with torch.no_grad():
        net = models.yolo(model.state_dict(), example=(x, model(x)))
    assert net.metadata["options"]["activation"] == "relu"
    assert_close(net.evaluate(x), expected(model, x)[0], 1e-4)


def test_what_the_example_cant_tell_apart_is_said():
    model, x = own_unets.UpsFirst((4, 8)), torch.rand(1, 3, 35, 45)  # whose values stay under 6
    example = x, expected(model, x)
    with pytest.warns(TrtDslWarning, match="can't tell.*activation='relu6'"):
        models.unet(model.state_dict(), example=example)
    assert models.unet(model.state_dict(), example=example, activation="relu").metadata["options"]


def test_with_no_match_the_nearest_is_given_with_its_error(monkeypatch):
    monkeypatch.setattr("trtdsl.models.search._PATIENCE", 20)
    model, x, y = own_unets.trained(own_unets.Lists)
    message = r"The nearest is: .*skip_order='up_first'.* Its error is 0\.0\d+.*from_torch"
    with pytest.raises(TrtDslError, match=message):
        models.unet(model.state_dict(), example=(x, y + 0.02 * y.std((2, 3), keepdim=True)))


def test_a_live_module_and_a_saved_network_are_held_to_it(tmp_path):
    model, x = small(), torch.rand(1, 3, 16, 16)
    models.unet(model, example=(x, y := expected(model, x))).save(tmp_path / "net.safetensors")
    for source in (model, tmp_path / "net.safetensors"):
        with pytest.raises(TrtDslError, match="off the example's by"):
            models.load(source, example=(x, y.flip(3)))


X, Y = torch.rand(1, 3, 16, 16), torch.rand(1, 2, 16, 16)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (X, "an input and an output"),
        ((X, Y.argmax(1)), "int64, as a mask is"),
        ((X * 0, Y), "constant"),
        ((X, Y / 0), "NaN or infinity"),
        ((X, "y"), "not a str"),
        ((X[0, 0], Y), "a batch and channels"),
        ((X[:, :2], Y), "takes the example"),
        ((np.broadcast_to(np.float32(0), (1, 3, 2000, 2000)), Y), "4,000,000 positions"),
        ("missing.npz", "can't be read as an .npz file"),
    ],
)
def test_a_bad_example_is_refused(example, message):
    with pytest.raises(TrtDslError, match=message):
        models.unet(small().state_dict(), example=example)


def test_an_npz_file_runs_no_code(tmp_path):
    np.savez(tmp_path / "pickled.npz", x=np.array([print], object), y=Y)
    np.savez(tmp_path / "unnamed.npz", a=X, b=Y)
    for name, message in [("pickled.npz", "can't be read"), ("unnamed.npz", "'a', 'b', not x")]:
        with pytest.raises(TrtDslError, match=message):
            models.unet(small().state_dict(), example=tmp_path / name)
