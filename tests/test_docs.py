"""The Python in the README and in docs/ runs. A page's blocks share their names, top to bottom.

A comment on the line before a block can say `gpu`, if it runs an engine, or `not run`.
"""

import re
import shutil

import pytest
import torch

from scripts import write_api
from tests.support.checks import ROOT
from tests.support.custom_models import AttentionUNet
from tests.support.families import yolo
from weights.classic_unet import ClassicUNet

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks(name, on_gpu):
    found = re.findall(r"(?:<!-- ([\w ]+) -->\n)?```python\n(.*?)```", PAGES[name], re.DOTALL)
    return [code for mark, code in found if not mark or (mark == "gpu" and on_gpu)]


@pytest.mark.parametrize(
    ("name", "on_gpu"),
    [(name, False) for name in PAGES if blocks(name, False)]
    + [pytest.param(n, True, marks=pytest.mark.gpu) for n in PAGES if "<!-- gpu -->" in PAGES[n]],
)
def test_the_code_runs(name, on_gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("weights", "models"):
        shutil.copytree(ROOT / folder, folder)
    torch.save(ClassicUNet(width=8, depth=2).state_dict(), "unet.pth")
    torch.save(AttentionUNet().state_dict(), "attention.pth")
    if "best.pt" in PAGES[name]:
        torch.save({"model": yolo("yolov8n"), "train_args": {"imgsz": 128}}, "best.pt")
    names = {}
    for code in blocks(name, on_gpu):
        exec(compile(code, name, "exec"), names)
    assert len(names) > 1


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    folder = ROOT if name == "README.md" else ROOT / "docs"
    for link, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[name]):
        path = folder / (link or name)
        assert path.exists(), link
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else [""]
        anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert anchor in anchors, f"{link}#{anchor}"


def test_commands_have_their_options(cli):
    lines = re.findall(r"(?m)(?:^|`)trtdsl (\w+) ((?:\\\n|[^`#\n])*)", "\n".join(PAGES.values()))
    commands = re.findall(r"(?m)^\| `(\w+)", PAGES["commands.md"])
    assert set(commands) == set(re.findall(r"(?m)^  (\w+)  ", cli("--help")))
    for command in commands:
        used = " ".join(rest for name, rest in lines if name == command)
        assert set(re.findall(r"--[\w-]+", used)) <= set(
            re.findall(r"--[\w-]+", cli(command, "--help"))
        )


def test_the_tutorial_writes_the_model_in_models():
    for code in blocks("tutorial.md", False)[:3]:
        assert code.strip() in (ROOT / "models/attention_unet.py").read_text()


def test_the_api_reference_is_current():
    assert PAGES["api.md"] == write_api.page(), "Run python -m scripts.write_api"
