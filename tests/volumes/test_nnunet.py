"""nnU-Net's pipeline, against the masks of its own predictor."""

import json
import shutil

import numpy as np
import pytest
import tifffile
import torch

from tests.volumes.studies import EXPECTED, STUDIES, mask_of_nnunet
from trtdsl import TrtDslError, models
from trtdsl.vision.tiles import blended
from trtdsl.vision.tiling import Tiling
from trtdsl.volumes import NnUNetPredictor
from trtdsl.volumes.nnunet.resampling import Resampling
from trtdsl.volumes.nnunet.window import blended_tensors

MASKS = dict(np.load(EXPECTED))
FOLDS = "folds and mirroring"
NEEDS = {".nii.gz": "nibabel", ".nrrd": "SimpleITK"}


def agreement(name, folder):
    return (STUDIES[name].mask_in(folder) == MASKS[name]).mean()


def edit(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


@pytest.fixture
def study(tmp_path):
    return STUDIES[FOLDS].write(tmp_path)


@pytest.mark.parametrize("name", STUDIES)
def test_the_masks_are_nnunets(name, cli, tmp_path, no_gpu):
    pytest.importorskip(NEEDS.get(STUDIES[name].ending, "PIL"))
    printed = cli("predict", *STUDIES[name].write(tmp_path))
    assert agreement(name, tmp_path / "out") >= 0.999
    assert "Preprocessing: nnU-Net's own: cropped" in printed
    assert "PyTorch reference" in printed


@pytest.mark.gpu
@pytest.mark.parametrize("name", [FOLDS, "2D on a PNG"])
def test_the_masks_of_engines(name, cli, tmp_path):
    """Random weights leave far more voxels near a tie than trained ones, and FP16 tips some."""
    cli("predict", *STUDIES[name].write(tmp_path))
    assert agreement(name, tmp_path / "out") >= 0.995


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_the_stored_masks_are_those_of_the_package(name, tmp_path):
    pytest.importorskip("nnunetv2")
    assert (mask_of_nnunet(STUDIES[name], tmp_path) == MASKS[name]).mean() >= 0.9995


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("order", "new"), [(3, (13, 9, 31)), (1, (5, 40, 17)), (0, (14, 10, 8))])
def test_resampling_is_scikit_images(order, new, device):
    resize = pytest.importorskip("skimage.transform").resize
    x = np.random.default_rng(0).random((7, 20, 17)).round()
    ours = Resampling.of("", {"order": order}).between(x.shape, new, (1, 1, 1), (1, 1, 1))
    expected = resize(x, new, order, mode="edge", anti_aliasing=False)
    np.testing.assert_allclose(ours(torch.tensor(x).float().to(device)).cpu(), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 2, 9, 14, 8), (5, 2, 14, 9)])
def test_tiles_blend_on_a_device_as_on_the_host(shape):
    def model(tiles):
        assert len(tiles) == 4
        return torch.as_tensor(tiles).cumsum(2).repeat_interleave(2, 1)

    x, tiling = torch.rand(shape), Tiling.even(shape[2:], (6, 8, 8)[: len(shape) - 2], 0.5)
    expected = blended(model, x.numpy(), tiling, 4)
    np.testing.assert_allclose(blended_tensors(model, x, tiling, 4), expected, 1e-5)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--set", "folds=1"], "1 fold"),
        (["--frame", "mirror=no"], "not mirrored"),
        (["--set", "step=0.2"], "2 folds"),
    ],
)
def test_options_change_the_mask(flags, said, study, cli, tmp_path, no_gpu):
    assert said in cli("predict", *study, *flags)
    assert agreement(FOLDS, tmp_path / "out") < 0.99


def test_each_way_to_name_one_fold(study, cli, tmp_path, no_gpu):
    model, cases = study
    expected = NnUNetPredictor(model, folds=[1])(
        tifffile.imread(cases / "case_0000.tif")[None], STUDIES[FOLDS].spacing
    )
    shutil.copy(model / "fold_1/checkpoint_final.pth", "alone.pth")
    models.load("alone.pth").save("saved.safetensors")
    shutil.rmtree(model / "fold_0")
    for index, given in enumerate([tmp_path, model / "fold_1", "alone.pth", "saved.safetensors"]):
        cli("predict", given, cases, "-o", index)
        np.testing.assert_array_equal(tifffile.imread(f"{index}/case.tif"), expected)
    NnUNetPredictor(model).predict_file(cases / "case_0000.tif", "mask.tif")
    np.testing.assert_array_equal(tifffile.imread("mask.tif"), expected)
    assert json.loads((tmp_path / "0/case.json").read_text()) == {"spacing": [1.4, 1.3, 1.0]}


def test_an_engine_keeps_the_plans(study):
    net = models.load(study[0] / "fold_0/checkpoint_final.pth")
    engine = net.build_engine((1, 1, 16, 24, 16), verify=False)
    assert "patches of 16x24x16, mirrored on 3 axes" in NnUNetPredictor(engine).preprocessing
    with pytest.raises(TrtDslError, match="--shape 1x1x16x24x16"):
        NnUNetPredictor(net.build_engine((1, 1, 8, 8, 8), verify=False))


def test_a_bad_case_costs_no_other(study, cli, tmp_path, no_gpu):
    model, cases = study
    values = tifffile.imread(cases / "case_0000.tif")[4:12, 4:14, 4:14]
    (cases / "cut_0000.tif").write_bytes((cases / "case_0000.tif").read_bytes()[:9000])
    for name, array in {
        "two_0000": values,
        "two_0001": values,
        "nan_0000": np.where(values > 400, np.nan, values),
        "flat_0000": values[0],
        "empty_0000": values * 0,
        "labels": values,
    }.items():
        tifffile.imwrite(cases / f"{name}.tif", array)
    printed = cli("predict", model, cases, "--set", "mirror=false", status=1)
    for words in ("cut_0000.tif can't be read", "there are 2 in", "NaN", "the model is 3D"):
        assert words in printed
    assert "Left out, as not CASE_0000.tif: 'labels.tif'" in printed
    assert "There is no empty.json" in printed
    assert sorted(path.name for path in tmp_path.glob("out/*.tif")) == ["case.tif", "empty.tif"]


def test_only_its_own_results_are_replaced(study, cli, tmp_path, no_gpu):
    quick = "predict", *study, "--set", "mirror=false"
    for _ in range(2):
        assert "[1/1]" in cli(*quick, "-o", study[1] / "masks")
    (truth := tmp_path / "case.tif").write_bytes(b"drawn by hand")
    assert "is no earlier result" in cli(*quick, "-o", tmp_path, status=1)
    assert "case.json exists" in cli(*quick, "-o", study[1], status=1)
    assert truth.read_bytes() == b"drawn by hand"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"previous_stage": "3d_lowres"}, "cascade"),
        ({"normalization_schemes": ["Mine"]}, "normalisation 'Mine'"),
        ({"resampling_fn_data": "mine"}, "resampling 'mine'"),
        ({"preprocessor_name": "Mine"}, "preprocessor 'Mine'"),
        ({"spacing": [1, 0, 1]}, "can't be followed"),
        ({"patch_size": "big"}, "can't be followed"),
        ({"patch_size": [16, 16], "spacing": [1, 1]}, "mirrored axes"),
        ({"normalization_schemes": ["NoNormalization"] * 2, "use_mask_for_norm": [0, 0]}, "tiles"),
    ],
)
def test_plans_that_cannot_be_followed(change, message, study):
    edit(study[0] / "plans.json", lambda plans: plans["configurations"]["own"].update(change))
    with pytest.raises(TrtDslError, match=message):
        NnUNetPredictor(study[0])


def test_missing_folds_and_a_wild_spacing(study, cli, no_gpu):
    model, cases = study
    assert "There is 'fold_0', 'fold_1'" in cli("predict", *study, "--set", "folds=0,4", status=1)
    (model / "fold_1/checkpoint_final.pth").rename(model / "fold_1/checkpoint_best.pth")
    assert "but 'checkpoint_best.pth'" in cli("predict", model / "fold_1", cases, status=1)
    edit(cases / "case.json", lambda content: content.update(spacing=[1000, 1000, 1000]))
    printed = cli("predict", *study, status=1)
    assert "'fold_1' has no checkpoint_final.pth" in printed
    assert "From a spacing of [1000.0, 1000.0, 1000.0]" in printed
