import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import trtdsl
from tests.support.checks import ROOT, assert_close
from weights.classic_unet import ClassicUNet

MODEL, PHOTO = ROOT / "weights/textures.safetensors", ROOT / "weights/textures.png"


def test_extract_builds_the_same_network(cli):
    model, x = ClassicUNet(width=4, depth=1).eval(), torch.rand(1, 3, 8, 8)
    model.up1.up.align_corners = False
    torch.save({"model": model, "ema": ClassicUNet(width=2, depth=1)}, "run 1.pt")
    assert "note: Took the EMA" in cli("extract", "run 1.pt")
    cli("extract", "run 1.pt", "--entry", "model")
    assert_close(trtdsl.models.unet("run 1.safetensors").evaluate(x), model(x))
    assert "also the input" in cli("extract", "run 1.safetensors", status=1)


def test_summary(cli):
    assert "(2, 3, 64, 32)" in cli("summary", MODEL, "--shape", "2x1x64x32")


def test_build_and_inspect(cli):
    shape = "image=1x1x32x32:1x1x64x64:2x1x128x128"
    assert "fp32, TF32 on" in cli("build", MODEL, "--shape", shape, "--precision", "fp32")
    printed = cli("inspect", "textures.engine")
    assert "(1, 1, 32, 32) to (2, 1, 128, 128), tuned for (1, 1, 64, 64)" in printed
    assert "logits float32 (-1, 3, -1, -1)" in printed


def test_build_for_frames(cli):
    cli("build", MODEL, "--frames", "--frame", "size=64", "--no-verify", "-o", "a/b.engine")
    engine = trtdsl.load_engine("a/b.engine")
    assert (engine.inputs["frames"].dtype, engine.outputs["mask"].dtype) == ("uint8", "uint8")


def test_predict_reports_a_broken_image_and_goes_on(cli, tmp_path):
    (tmp_path / "my photos/sub").mkdir(parents=True)
    for name in ("été.PNG", "été.jpg", "sub/été.PNG"):
        Image.open(PHOTO).crop((0, 0, 90, 70)).save(tmp_path / "my photos" / name)
    (tmp_path / "my photos/broken.png").write_text("no")
    (tmp_path / "names.txt").write_bytes("\ufeffmur\r\n\r\nherbe\r\ngravier\r\n".encode())
    printed = cli("predict", MODEL, "my photos", "--names", "names.txt", "--no-verify", status=1)
    assert "broken.png is no image" in printed
    assert "1 of the 4 images failed" in printed
    assert len(list(tmp_path.glob("out/**/*.result.png"))) == 3
    assert np.array(Image.open("out/sub/été.PNG.mask.png")).shape == (70, 90)
    classes = json.loads((tmp_path / "out/été.jpg.json").read_text())["classes"]
    assert {item["name"] for item in classes} <= {"mur", "herbe", "gravier"}


@pytest.mark.usefixtures("no_gpu")
def test_with_no_gpu(cli):
    assert "come from the PyTorch reference" in cli("predict", MODEL, shutil.copy(PHOTO, "."))
    assert "no GPU" in cli("bench", MODEL, status=1)
    assert "Building    works" in cli("doctor")


@pytest.mark.gpu
def test_with_a_gpu(cli):
    assert "match PyTorch's" in cli("build", MODEL, "--shape", "1x1x128x128")
    assert "items/s" in cli("bench", "textures.engine", "--runs", 5)
    assert "brick" in cli("predict", "textures.engine", PHOTO)
    assert "Layers" in cli("inspect", "textures.engine")
    assert "Running     works" in cli("doctor")


def test_import_then_build(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ndef make():\n    return torch.nn.Conv2d(3, 4, 3)\n"
    )
    cli("import", "mine.py", "--shape", "1x3x16x16")
    assert "--force" in cli("import", "mine.py", "--shape", "1x3x16x16", status=1)
    (tmp_path / "mine_dsl.py").write_text("edited")
    cli("import", "mine.py", "--shape", "1x3x16x16", "--force")
    cli("build", "mine_dsl.py", "--weights", "mine_dsl.safetensors")
    assert trtdsl.load_engine("mine_dsl.engine").outputs["output"].shape == (-1, 4, -1, -1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "missing.pt"], "No such file"),
        (["build", PHOTO], "neither safetensors nor"),
        (["build", MODEL, "--shape", "1x1x-4"], "is not a shape"),
        (["build", MODEL, "--set", "depth=3"], "no option 'depth'"),
        (["build", ROOT / "models/denoiser.py"], "--weights"),
        (["build", f"{ROOT}/models/denoiser.py:nothing"], "It defines 'conv', 'up', 'denoiser'"),
        (["predict", MODEL, "."], "no images"),
        (["inspect", MODEL], "not a TensorRT engine"),
    ],
)
def test_errors_are_a_line_or_two(cli, arguments, message):
    printed = cli(*arguments, status=1)
    assert message in printed
    assert printed.count("\n") <= 2
