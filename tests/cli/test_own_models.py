"""A UNet of the user's own on the command line: by its class, or by an example."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import trtdsl
from tests.support import own_unets
from tests.support.checks import ROOT, assert_close, expected
from tests.support.randomise import randomise
from trtdsl.cli.sources import open_network

MINE = """
from tests.support.own_unets import UpsFirst

class Other(UpsFirst):
    pass

class UNet(UpsFirst):
    def __init__(self, classes, widths=(4, 8)):
        super().__init__(widths, 3, classes)
"""
CLASS = ("mine.py:UNet", "--weights", "mine.pth")


@pytest.fixture
def model(cli):
    Path("mine.py").write_text(MINE)
    model = randomise(own_unets.UpsFirst((4, 8), 3, 2), torch.rand(2, 3, 32, 32))
    state = {f"module.net.{key}": x for key, x in model.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state}, "mine.pth")
    return model


def test_a_class_is_built_predicted_with_and_compared(cli, model):
    cli("build", *CLASS, "--set", "classes=2", "--no-verify")
    assert trtdsl.load_engine("mine.engine").outputs["logits"].shape == (-1, 2, -1, -1)
    assert "Agrees with pytorch" in cli(
        "compare", *CLASS, "--set", "classes=2", "--shape", "1x3x35x41", "--no-parser"
    )

    photo = Image.open(ROOT / "weights/textures.png").convert("RGB").crop((0, 0, 45, 35))
    photo.save("photo.png")
    cli("predict", *CLASS, "--set", "classes=2", "photo.png", "--precision", "fp32")
    x = torch.tensor(np.asarray(photo)).permute(2, 0, 1)[None] / 255
    mask = np.asarray(Image.open("out/photo.png.mask.png"))
    assert np.mean(mask == expected(model, x)[0].argmax(0).numpy()) > 0.99
    assert "runs the file" in " ".join(cli("build", "--help").split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (CLASS, "missing a required argument: 'classes'"),
        ((*CLASS, "--set", "classes=5"), "'final_conv.weight' has the shape (2, 4, 1, 1)"),
        ((*CLASS, "--set", "classes=2", "--set", "widths=(4, 8, 16)"), "lacks"),
        (("mine.py", "--weights", "mine.pth"), "It defines 'Other', 'UNet'"),
    ],
)
def test_a_class_that_doesnt_fit_its_weights_is_refused(cli, model, arguments, message):
    assert message in cli("summary", *arguments, status=1)


def test_weight_norm_is_loaded_as_it_was_saved(cli):
    model, x, y = own_unets.trained(own_unets.WeightNormed)
    torch.save(model.state_dict(), "mine.pth")
    Path("mine.py").write_text(
        "from tests.support.own_unets import WeightNormed, nn\n"
        "class UNet(WeightNormed):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        for part in list(self.modules()):\n"
        "            if isinstance(part, nn.Conv2d | nn.ConvTranspose2d):\n"
        "                self.wrap(part)\n"
    )
    assert_close(open_network("mine.py", Path("mine.pth")).evaluate(x), y, 1e-4)


def test_an_example_gives_options_to_paste(cli, model):
    x = torch.randn(1, 3, 35, 45) * 4
    np.savez("pair.npz", x=x, y=expected(model, x))
    assert "--example FILE.npz" in cli("summary", "mine.pth", status=1)
    printed = cli("summary", "mine.pth", "--example", "pair.npz")
    words = shlex.split(printed.partition("On the command line: ")[2].splitlines()[0])
    net = open_network("mine.pth", options=words[1::2])
    assert_close(net.evaluate(x), expected(model, x), 1e-4)
    assert "also the input" in cli(
        "build", "mine.pth", "--example", "pair.npz", "-o", "pair.npz", status=1
    )
