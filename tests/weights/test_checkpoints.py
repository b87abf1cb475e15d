"""The forms in which training runs leave their weights."""

import argparse
import pickle
import subprocess
import sys
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from tests.support.checks import ROOT
from trtdsl import TrtDslError, TrtDslWarning, load_weights


@pytest.fixture
def model():
    return nn.Sequential(OrderedDict(conv=nn.Conv2d(3, 4, 3), bn=nn.BatchNorm2d(4, eps=1e-3)))


@pytest.fixture
def reload(tmp_path):
    def save_and_load(checkpoint, entry=None, **options):
        torch.save(checkpoint, tmp_path / "saved.ckpt", **options)
        return load_weights(tmp_path / "saved.ckpt", entry=entry)

    return save_and_load


def assert_holds(weights, model):
    assert set(weights) == set(model.state_dict())
    for key, tensor in model.state_dict().items():
        np.testing.assert_array_equal(weights[key].astype(np.float64), tensor.double())


def test_a_module_a_state_dict_and_safetensors(model, tmp_path):
    safetensors.torch.save_file(model.state_dict(), tmp_path / "misnamed.pt")
    for source in (model, model.state_dict(), tmp_path / "misnamed.pt"):
        assert_holds(load_weights(source), model)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "model.", "model._orig_mod.module."])
def test_wrapper_prefixes(model, reload, prefix):
    assert_holds(reload({prefix + k: v for k, v in model.state_dict().items()}), model)


def test_wrapper_modules(model, reload):
    for wrapped in (nn.DataParallel(model), torch.compile(model)):
        assert load_weights(wrapped).keys() == reload(wrapped).keys() == model.state_dict().keys()
    assert (reload(nn.DataParallel(model)) / "bn").module.attributes["eps"] == 1e-3


@pytest.mark.parametrize("name", ["state_dict", "model_state_dict", "model", "net", "generator"])
def test_weights_beside_training_state(model, reload, name):
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.rand(2, 3, 5, 5)).sum().backward()
    optimiser.step()
    beside = {"epoch": 3, "best": np.float64(0.5), "args": argparse.Namespace(lr=0.1)}
    weights = reload({name: model.state_dict(), "optimizer": optimiser.state_dict(), **beside})
    assert_holds(weights, model)
    assert weights.metadata == {"epoch": 3, "best": 0.5, "args": {"lr": 0.1}}


def test_ema_is_preferred_with_a_word(model, reload):
    other = nn.Conv2d(1, 1, 1)
    with pytest.warns(TrtDslWarning, match="EMA.*entry='model'"):
        assert_holds(reload({"model": other, "ema": model}), model)
    assert_holds(reload({"model": other, "ema": model}, entry="model"), other)
    with pytest.raises(TrtDslError, match="'model', 'ema'"):
        reload({"model": other, "ema": model}, entry="best")


def test_several_models_need_a_choice(model, reload):
    with pytest.raises(TrtDslError, match="several models: 'teacher', 'student'"):
        reload({"teacher": model.state_dict(), "student": model.state_dict()})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_types_layouts_and_containers(model, reload, dtype, zipped, protocol):
    model.to(dtype, memory_format=torch.channels_last)
    for saved in (model, model.state_dict()):
        options = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
        assert_holds(reload(saved, **options), model)


def test_saved_from_a_cuda_device(model, reload, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    assert_holds(reload(model.state_dict()), model)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize(
    "change",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_reparametrised_weights(reload, kind, change):
    layer = change(kind(4, 4, 3))
    for training in [True] * 20 + [False]:
        layer.train(training)(torch.rand(1, 4, 5, 5))
    for weights in (reload(layer.state_dict()), load_weights(layer)):
        assert set(weights) == {"weight", "bias"}
        np.testing.assert_allclose(weights["weight"], layer.weight.detach(), atol=1e-6)


def test_a_pickled_module_needs_neither_its_package_nor_pytorch(tmp_path):
    from weights.classic_unet import ClassicUNet

    torch.save(ClassicUNet(width=4, depth=1), tmp_path / "whole.pt")
    script = f"""
import sys; sys.path.insert(0, {str(ROOT)!r}); sys.modules["torch"] = sys.modules["weights"] = None
import trtdsl
trtdsl.models.unet("whole.pt").save("net.safetensors")
trtdsl.load_network("net.safetensors").build_engine().save("net.engine")
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    assert (tmp_path / "net.engine").stat().st_size > 1000


@pytest.mark.parametrize("function", [open, exec, subprocess.run])
def test_code_in_a_pickle_is_not_run(model, reload, tmp_path, function):
    marker = tmp_path / "ran"
    arguments = {
        open: (str(marker), "w"),
        exec: (f"open({str(marker)!r}, 'w')",),
        subprocess.run: (["touch", str(marker)],),
    }

    class Trap:
        def __reduce__(self):
            return function, arguments[function]

    assert_holds(reload({"state_dict": model.state_dict(), "trap": Trap()}), model)
    assert not marker.exists()


def test_extracted_weights_keep_what_the_checkpoint_knew(model, reload, tmp_path):
    reload({"model": model.bfloat16(), "names": ["a", "é"]}).save(tmp_path / "out.safetensors")
    weights = load_weights(tmp_path / "out.safetensors")
    assert_holds(weights, model)
    assert weights.metadata == {"names": ["a", "é"]}
    assert (weights / "bn").module.attributes["eps"] == 1e-3
    assert safetensors.torch.load_file(tmp_path / "out.safetensors").keys() == weights.keys()


def write_cut_off(path, model, **options):
    torch.save(model.state_dict(), path, **options)
    path.write_bytes(path.read_bytes()[:-100])


def write_onnx(path, model):
    import onnx

    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [])), path, "protobuf")


def write_zip(path, model):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("readme.txt", "hello")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (b"", "empty"),
        (b"hello", "neither safetensors nor"),
        (pickle.dumps([1, 2]), "neither safetensors nor"),
        (safetensors.torch.save({"a": torch.ones(9)})[:-5], "cut off"),
        (write_cut_off, "cut off"),
        (lambda *a: write_cut_off(*a, _use_new_zipfile_serialization=False), "cut off"),
        (write_onnx, "ONNX"),
        (write_zip, "zip archive"),
        (lambda path, model: torch.jit.script(model).save(path), "TorchScript"),
        (lambda path, model: torch.save({"epoch": 1}, path), "no model weights"),
        (lambda path, model: None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_told_for_what_it_is(model, tmp_path, write, message):
    path = tmp_path / "model.pth"
    path.write_bytes(write) if isinstance(write, bytes) else write(path, model)
    with pytest.raises(TrtDslError, match=message):
        load_weights(path)


class Outer:
    class Middle:
        class Inner(nn.Sequential):
            pass


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_module_of_a_nested_class(model, reload, protocol, zipped):
    saved = Outer.Middle.Inner(OrderedDict(model.named_children()))
    weights = reload(saved, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_holds(weights, model)
    assert weights.module.kind == "Inner"


@pytest.mark.parametrize("safe", [True, False])
def test_shards(tmp_path, safe):
    from huggingface_hub import save_torch_state_dict

    from trtdsl import models
    from weights.classic_unet import ClassicUNet

    model = ClassicUNet(width=4, depth=1)
    save_torch_state_dict(
        model.state_dict(), tmp_path, max_shard_size=2000, safe_serialization=safe
    )
    (index,), (*_, last) = tmp_path.glob("*.index.json"), sorted(tmp_path.glob("*-of-*"))
    for source in (tmp_path, index, last):
        assert_holds(load_weights(source), model)
        assert list(models.load(source).outputs) == ["logits"]
    index.write_text(index.read_text().replace("outc.conv.bias", "outc.lost"))
    with pytest.raises(TrtDslError, match=r"lack 'outc\.lost'"):
        load_weights(tmp_path)
    index.unlink()
    assert_holds(load_weights(last), model)
    last.rename(tmp_path / "elsewhere")
    with pytest.raises(TrtDslError, match=f"{last.name} is missing"):
        load_weights(min(tmp_path.glob("*-of-*")))
