"""The architectures in models/, as `trtdsl build` finds them."""

import pytest
import skimage.data
import torch

from tests.support.checks import ROOT, TOLERANCES, assert_close, error, expected
from tests.support.custom_models import AttentionUNet, BiFPN, DeformableFPN, Denoiser, SegNet
from tests.support.randomise import randomise
from trtdsl import TrtDslError, from_torch, load_engine
from trtdsl.cli.sources import open_network

MODELS = {
    "denoiser": (Denoiser, [(2, 3, 64, 96)]),
    "attention_unet": (AttentionUNet, [(2, 3, 37, 50)]),
    "bifpn": (BiFPN, [(2, 8, 21, 32), (2, 12, 11, 16), (2, 20, 6, 8)]),
    "segnet": (SegNet, [(2, 3, 37, 50)]),
    "deformable_fpn": (DeformableFPN, [(2, 8, 21, 32), (2, 12, 11, 16), (2, 20, 6, 8)]),
}


def prepared(name, folder):
    kind, shapes = MODELS[name]
    xs = [torch.rand(shape) for shape in shapes]
    model = randomise(kind(), *xs)
    torch.save(model.state_dict(), folder / "weights.pt")
    return open_network(f"{ROOT}/models/{name}.py", folder / "weights.pt"), xs, expected(model, *xs)


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_pytorch_and_builds(name, tmp_path, cli):
    net, xs, wanted = prepared(name, tmp_path)
    assert_close(net.evaluate(*xs), wanted)
    cli("build", ROOT / f"models/{name}.py", "--weights", "weights.pt", "--no-verify")
    assert list(load_engine(f"{name}.engine").outputs) == list(net.outputs)


@pytest.mark.parametrize("name", ["segnet", "deformable_fpn"])
def test_the_module_is_imported_too(name):
    kind, shapes = MODELS[name]
    model = randomise(kind(), *(examples := [torch.rand(shape) for shape in shapes]))
    xs = [torch.rand(3, c, h + 9, w + 5) for _, c, h, w in shapes]
    assert_close(from_torch(model, *examples).evaluate(*xs), expected(model, *xs))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "precision"),
    [(n, p) for n in MODELS for p in ("fp32", "fp16") if (n, p) != ("segnet", "fp16")],
)
def test_on_the_gpu(name, precision, tmp_path):
    net, xs, wanted = prepared(name, tmp_path)
    engine = net.build_engine(precision=precision, tf32=False)
    assert_close(engine(*xs), wanted, TOLERANCES[precision])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*Rounding explains it")
def test_segnet_in_fp16_is_as_near_as_pytorch_in_fp16(tmp_path):
    """Rounding changes which of two close values is a window's largest."""
    net, (x,), wanted = prepared("segnet", tmp_path)
    (model := SegNet()).load_state_dict(torch.load(tmp_path / "weights.pt"))
    own = error(expected(model.half(), x.half()).float(), wanted)
    assert_close(net.build_engine(x.shape)(x), wanted, 3 * own)


def test_a_size_that_the_denoiser_cannot_take_names_the_multiple(tmp_path):
    net, _, _ = prepared("denoiser", tmp_path)
    with pytest.raises(TrtDslError, match="dimension 2 a multiple of 32"):
        net.build_engine((1, 3, 87, 64))
    with pytest.raises(TrtDslError, match="dimension 2 to be a multiple of 32"):
        net.build_engine(verify=False)(torch.rand(1, 3, 87, 64))


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_trained_denoiser_cleans_a_photo(checkpoints, on_gpu, record_property):
    path, model = checkpoints / "noise2noise-gaussian.pt", Denoiser()
    model.load_state_dict(torch.load(path, "cpu", weights_only=True))
    clean = torch.tensor(skimage.data.astronaut()).permute(2, 0, 1)[None, :, :256, 128:384] / 255
    noisy = (clean + 0.1 * torch.randn_like(clean)).clamp(0, 1)
    net = open_network(f"{ROOT}/models/denoiser.py", path)
    result = net.build_engine()(noisy) if on_gpu else net.evaluate(noisy)
    assert_close(result, expected(model, noisy), 1e-2 if on_gpu else 1e-5)
    before, after = (float(-10 * (x - clean).square().mean().log10()) for x in (noisy, result))
    record_property("psnr", (before, after))
    assert before < 21
    assert after > 29
