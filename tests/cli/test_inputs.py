"""No command writes over what it reads, and options mean what they say."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from tests.cli.test_commands import MODEL, PHOTO
from trtdsl.cli.options import parse_frame_options, parse_options
from trtdsl.cli.sources import open_network
from trtdsl.names import class_names
from weights.classic_unet import ClassicUNet

OWN = """
import pathlib, trtdsl, own_part
def make() -> trtdsl.Network:
    pathlib.Path("settings.txt").read_text()
    return trtdsl.models.load("m.safetensors")
"""


@pytest.mark.parametrize(
    "command",
    [
        "build m.safetensors -o m.safetensors",
        "build m.safetensors -o nowhere/../m.safetensors",
        "build m.safetensors -o soft",
        "build soft -o hard",
        "build m.safetensors --refit m.engine",
        "build m.safetensors --int8 photos -o photos/a.png",
        "build own.py:make -o own.py",
        "build own.py -o m.safetensors",
        "build own.py -o settings.txt",
        "build own.py -o own_part.py",
        "extract m.safetensors",
        "extract saved -o saved/model.safetensors",
        "extract saved/model.safetensors -o saved/config.json",
        "import m.safetensors -o m.py --force",
        "compare own.py:make --json own.py",
        "compare m.safetensors --torch own.py:make --html own.py",
        "compare m.safetensors --input photos/a.png --html photos/a.png",
        "predict m.safetensors photos/a.png photos/a.png.mask.png -o photos",
        "predict m.safetensors photos/a.png -o linked",
    ],
)
def test_no_input_is_overwritten(cli, command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "own_part", None)
    del sys.modules["own_part"]
    for folder in ("photos", "saved", "linked"):
        Path(folder).mkdir()
    Path("soft").symlink_to(shutil.copy(MODEL, "m.safetensors"))
    Path("hard").hardlink_to("m.safetensors")
    Path("linked/a.png.result.png").symlink_to("../photos/a.png")
    save_file({"a.weight": torch.ones(2)}, "saved/model.safetensors")
    for name in ("photos/a.png", "photos/a.png.mask.png"):
        Image.new("L", (16, 16)).save(name)
    for name in ("m.engine", "settings.txt", "own_part.py", "saved/config.json"):
        Path(name).write_text("{}")
    Path("own.py").write_text(OWN)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert "is also the input" in cli(*command.split(), status=1)
    assert {path: path.read_bytes() for path in before} == before


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    Image.open(PHOTO).crop((0, 0, 40, 32)).save(tmp_path / "photos/a.png")
    return tmp_path / "photos"


def test_a_second_run_leaves_out_its_own_results(cli, photos):
    (photos / "scan.dng").touch()
    for folder in ("photos", "photos", "."):
        printed = cli("predict", MODEL, folder, "-o", "photos" if folder != "." else ".")
        assert "[1/1]" in printed
        assert "1 of the kind '.dng'" in printed
    assert len(list(photos.iterdir())) == 5
    assert "Preprocessing: the image's own size, values from 0 to 1, with no mean" in printed


def test_the_users_own_annotation_is_kept(cli, photos):
    (photos / "a.png.json").write_text('{"objects": []}')
    assert "is no earlier result" in cli("predict", MODEL, photos, "-o", photos, status=1)
    assert (photos / "a.png.json").read_text() == '{"objects": []}'


def test_each_page_gets_its_results(cli, photos):
    pages = [Image.open(PHOTO).crop((x, 0, x + 40, 32)) for x in (200, 0)]
    pages[0].save("b.tif", save_all=True, append_images=pages[1:])
    cli("predict", MODEL, "b.tif", photos)
    masks = [
        np.array(Image.open(f"out/{n}.mask.png")) for n in ("b.tif.page1", "b.tif.page2", "a.png")
    ]
    assert [np.array_equal(mask, masks[2]) for mask in masks[:2]] == [False, True]
    assert json.loads(Path("out/b.tif.page2.json").read_text())["page"] == 2


@pytest.mark.parametrize("word", ["FALSE", "False", "no", "Off", "0", "'false'"])
def test_ways_to_say_false(word):
    assert parse_frame_options([f"bgr={word}"])["bgr"] is False
    resizes = open_network(str(MODEL), options=[f"align_corners={word}"]).find(kind="interpolate")
    assert {layer.arguments["align_corners"] for layer in resizes} == {False}


def test_words_stay_text_where_text_is_wanted():
    def own(a: str, b="x", c=True, d=None): ...

    texts = [f"{name}=no" for name in "abcd"]
    assert parse_options(texts, own) == {"a": "no", "b": "no", "c": False, "d": False}
    for text in ("no,1.10", "[no, 1.10]", "['no', '1.10']", "('no', '1.10')"):
        assert class_names(parse_frame_options([f"names={text}"])["names"]) == ["no", "1.10"]


def test_strict_as_an_option(cli):
    torch.save({**ClassicUNet(width=2, depth=1).state_dict(), "inc.extra": torch.ones(1)}, "a.pt")
    assert "inc.extra" in cli("summary", "a.pt", status=1)
    assert "left out" in cli("summary", "a.pt", "--set", "strict=False")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set align_corners=nope", "true or false"),
        ("--set weights=a", "has no 'weights'"),
        ("--frame bgr=2", "true or false"),
        ("--frame names=5", "1 class names ('5') for 3 classes"),
        ("--frame names=brick,grass", "2 class names ('brick', 'grass') for 3 classes"),
        ("--frame size=100000", "at most 16,384"),
        ("--frame size={[]:1}", "size must"),
        ("--frame threshold=high", "must be a number"),
        ("--frame mean=1e999", "must be numbers"),
        ("--frame verify=False", "no option 'verify'"),
        ("--frame task=detect", "takes a detector"),
    ],
)
def test_bad_options(cli, photos, option, message):
    assert message in cli("predict", MODEL, photos, *option.split(), status=1)


@pytest.mark.usefixtures("no_gpu")
def test_compare_with_nothing_to_compare(cli):
    printed = cli("compare", MODEL, "--shape", "1x1x16x16", "--json", "a.json", status=1)
    assert "Nothing was compared" in printed
    assert "Agrees" not in printed
    assert json.loads(Path("a.json").read_text())["ok"] is False
