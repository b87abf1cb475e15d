"""Scientific files, and results folders of nnU-Net."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

import trtdsl
from tests.volumes.studies import EXPECTED, STUDIES
from trtdsl import TrtDslError, validate

MASKS = dict(np.load(EXPECTED))


def labelled(name, root, part="Ts", change=lambda mask: mask):
    """The labels are nnU-Net's own masks."""
    study = STUDIES[name]
    model, cases = study.write(root)
    (root / f"data/labels{part}").mkdir(parents=True)
    cases.rename(root / f"data/images{part}")
    study.save(root / f"data/labels{part}/case{study.ending}", change(MASKS[name].copy()))
    return model, root / "data"


def above(level):
    net = trtdsl.Network()
    net.output("logits", net.input("x", (1, 1, "d", "h", "w")) - level)
    net.metadata["task"] = "semantic"
    return net


@pytest.mark.parametrize("name", ["reoriented, smaller than a patch", "2D on a PNG"])
def test_nnunets_own_masks_score_1(name, cli, tmp_path, no_gpu):
    printed = cli("val", *labelled(name, tmp_path, "Tr"), "--json", "r.json", "--html", "r.html")
    assert json.loads(Path("r.json").read_text())["rows"]["source"]["overall"]["Dice"] > 0.998
    assert all(words in printed for words in ("tumour", "nnU-Net's own", "training cases"))


def test_regions_and_the_plans_ignored_label(tmp_path):
    def partly(mask):
        mask[:9] = 4
        return mask

    report = validate(*labelled("regions, in the body", tmp_path, change=partly), precisions=())
    assert report.rows["source"].overall["Dice"] > 0.998


def test_dice_of_volumes_is_monais(tmp_path):
    from monai.metrics import DiceMetric

    values = np.random.default_rng(0).integers(0, 4000, (3, 5, 6, 7)).astype("uint16")
    for folder, volumes in (("images", values), ("masks", (values > 2000) * np.uint8(255))):
        (tmp_path / folder).mkdir()
        for n, volume in enumerate(volumes):
            tifffile.imwrite(tmp_path / f"{folder}/{n}.TIF", volume)
    (tmp_path / "images/2.TIF").write_bytes(b"cut off")
    others = {"higher": above(3000.5)}
    report = validate(above(2000.5), tmp_path, precisions=(), others=others, max_drop=0.1)
    pair = (torch.tensor(values[:2, None] > level) for level in (3000, 2000))
    wanted = DiceMetric()(*pair).mean().item()
    assert [row.by_class[1]["Dice"] for row in report.rows.values()] == pytest.approx([1, wanted])
    assert not report.ok
    assert "Unreadable cases are left out: 1" in str(report)
    assert [list(case.pictures) for case in report.worst] == [["labels", "source", "higher"]] * 2


def test_a_mask_of_another_size_is_named(tmp_path):
    for folder, depth in (("images", 5), ("labels", 6)):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / f"{folder}/a.npy", np.ones((depth, 6, 7), "uint8"))
    with pytest.raises(TrtDslError, match=r"a\.npy is 6x6x7, but its image is 5x6x7"):
        validate(above(0), tmp_path, precisions=())


@pytest.mark.gpu
def test_a_results_folder_against_its_engines(cli, tmp_path):
    study = labelled("2D on a PNG", tmp_path)
    assert "Within 0.02 of the source: fp16" in cli("val", *study, "--max-drop", 0.02)
