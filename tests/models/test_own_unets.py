"""UNets that no layout knows, read by their structure."""

import json
import os
import re

import pytest
import torch
import torchvision
from torch import nn

import trtdsl
from tests.support import own_unets
from tests.support.checks import assert_close, expected
from tests.support.custom_models import Denoiser
from tests.support.drawn_unets import drawn_unet
from tests.support.own_unets import UNETS, trained
from tests.support.ways import with_slow
from trtdsl import TrtDslError, TrtDslWarning, models

pytestmark = pytest.mark.filterwarnings("ignore:The example can't tell")

SLOW = bool(os.environ.get("TRTDSL_SLOW"))
LONG = (
    *("NormFirstVolume", "TwoResiduals", "Uneven", "NormsLast", "GridAttention", "Worded"),
    *("Grouped", "WidenedFirst", "KeylessNorms", "PooledSkips", "RoadResidual"),
)
USUAL = {
    "down": "pool",
    "skip_order": "up_first",
    "layer_order": "CNA",
    "padding_mode": "zeros",
    "odd_sizes": "refused",
    "residual": "none",
    "activation": "relu",
    "pooling": "max",
    "activated": (),
    "final_activation": "identity",
}


def other_input(kind):
    """Of another size, which is odd where the example's is."""
    channels, *sides = UNETS[kind]
    return torch.rand(2, channels, *(side + 16 + side % 2 * 2 for side in sides))


def pasted(printed):
    return eval(f"dict({printed.partition('give: ')[2]})")


@pytest.mark.parametrize("name", with_slow([kind.__name__ for kind in UNETS], LONG))
def test_one_example_settles_it_and_the_printed_options_do_too(name, capsys):
    model, x, y = trained(kind := getattr(own_unets, name))
    state, other = dict(sorted(model.state_dict().items())), other_input(kind)
    net = models.unet(state, example=(x, y))
    assert_close(net.evaluate(other), expected(model, other), 1e-4)
    for options in (
        pasted(capsys.readouterr().out),
        json.loads(json.dumps(net.metadata["options"])),
    ):
        assert_close(models.unet(state, **options).evaluate(other), expected(model, other), 1e-4)


@pytest.mark.parametrize(
    "seed", [*range(40), 44, 55, 2010, 2022, 2028, 2034, 3015] if SLOW else [0, 2028, 2034]
)
def test_a_drawn_unet_comes_back_under_any_names_and_in_any_order(seed):
    """Levels of one width keep their names."""
    model, state = drawn_unet(seed)
    x, other = model.input(), model.input(1)
    if model.has_one_width:
        state = dict(sorted(model.state_dict().items()))
    net = models.unet(state, example=(x, expected(model, x)))
    assert_close(net.evaluate(other), expected(model, other), 1e-4)


@pytest.mark.parametrize("name", ["OwnSteps", "Unpadded", "Volume"])
def test_it_builds_and_is_saved_with_its_options(name, tmp_path):
    model, x, y = trained(getattr(own_unets, name))
    net = models.unet(model.state_dict(), example=(x, y))
    net.save(tmp_path / "net.safetensors")
    assert "skip_order" in trtdsl.load_network(tmp_path / "net.safetensors").metadata["options"]
    assert net.build_engine(verify=False).inputs["image"].shape[2] == -1


@pytest.mark.gpu
@pytest.mark.parametrize("kind", UNETS, ids=lambda kind: kind.__name__)
def test_its_engine_gives_the_models_results(kind):
    (model, x, y), other = trained(kind), other_input(kind)
    engine = models.unet(model.state_dict(), example=(x, y)).build_engine()
    assert_close(engine(other.numpy()), expected(model, other), 1e-2)


def test_a_trained_denoiser_that_runs_its_blocks_several_times(checkpoints):
    path, model = checkpoints / "noise2noise-gaussian.pt", Denoiser()
    model.load_state_dict(torch.load(path, "cpu", weights_only=True))
    x, other = torch.randn(1, 3, 64, 96), torch.randn(1, 3, 96, 32)
    net = models.unet(path, example=(x, expected(model, x)))
    assert_close(net.evaluate(other), expected(model, other), 1e-4)


def test_with_no_example_the_open_options_are_listed_and_nothing_is_guessed():
    model, x, y = trained(own_unets.Lists)
    with pytest.raises(TrtDslError, match=r"(?s)have 3 levels.*example=\(x, y\)") as refusal:
        models.unet(model.state_dict())
    assert set(re.findall(r"^  (\w+): ", str(refusal.value), re.MULTILINE)) == set(USUAL)
    assert_close(models.unet(model.state_dict(), **USUAL).evaluate(x), y, 1e-5)
    for name in USUAL:
        with pytest.raises(TrtDslError, match=f"  {name}: "):
            models.unet(model.state_dict(), **USUAL | {name: None})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pooling": "maximum"}, "pooling must be one of 'max', 'avg'"),
        ({"activation": "rlu"}, "An activation must be one of"),
        ({"align_corners": True}, "no use for 'align_corners'"),
        ({"skip_ordr": "up_first"}, "no option 'skip_ordr'"),
        ({"strides": [2]}, "2 steps down. Give as many strides"),
        ({"activated": ["head"]}, "activated must be one of"),
    ],
)
def test_a_wrong_option_is_named(change, message):
    with pytest.raises(TrtDslError, match=message):
        models.unet(trained(own_unets.Lists)[0].state_dict(), **USUAL | change)


def test_an_even_example_leaves_odd_sizes_refused():
    model = trained(own_unets.UpsFirst)[0]
    x = torch.rand(1, 3, 32, 48)
    with pytest.warns(TrtDslWarning, match="odd sizes.*so such sizes are refused"):
        net = models.unet(model.state_dict(), example=(x, expected(model, x)))
    with pytest.raises(TrtDslError, match="multiple of 8"):
        net.evaluate(torch.rand(1, 3, 35, 48))


def test_a_layer_that_forward_never_runs_is_named():
    model, x, y = trained(own_unets.Lists)
    model.spare = nn.Conv2d(6, 7, 3)
    with pytest.raises(TrtDslError, match=r"has no 'spare\.weight'"):
        models.unet(model.state_dict(), **USUAL)
    with pytest.warns(TrtDslWarning, match=r"'spare\.weight'.*left out"):
        assert_close(models.unet(model.state_dict(), example=(x, y)).evaluate(x), y, 1e-5)


def test_a_nan_is_named_before_the_search():
    model, x, y = trained(own_unets.Lists)
    model.head.weight.data[0, 0] = torch.nan
    with pytest.raises(TrtDslError, match=r"head\.weight"):
        models.unet(model.state_dict(), example=(x, y))


def test_it_is_found_in_a_training_checkpoint_and_as_a_pickled_module(tmp_path):
    model, x, y = trained(own_unets.Numbered)
    state = {f"net.{key}": x for key, x in model.state_dict().items()}
    torch.save({"state_dict": state | {"loss.weight": torch.ones(2)}}, tmp_path / "last.ckpt")
    torch.save(model, tmp_path / "whole.pt")
    for name in ("last.ckpt", "whole.pt"):
        assert_close(models.load(tmp_path / name, example=(x, y)).evaluate(x), y, 1e-5)


@pytest.mark.parametrize(
    ("make", "progress"),
    [
        (
            torchvision.models.resnet18,
            r"convolutions follow one another, from 'conv1' \(3 channels",
        ),
        (torchvision.models.squeezenet1_1, "follow one another"),
        (lambda: torchvision.models.vgg11().features, "no decoder among them"),
        (lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)), "there are 0 convolutions"),
        (lambda: nn.Sequential(*(nn.Conv1d(2, 2, 1) for _ in range(151))), "reads 3 to 150"),
    ],
)
def test_what_is_no_unet_is_told_how_far_the_reading_got(make, progress):
    with pytest.raises(TrtDslError, match=f"{progress}.*from_torch"):
        models.unet(make().state_dict())


@pytest.mark.parametrize("name", ["Unpadded", "Signal"])
def test_a_live_module_is_imported(name):
    model, other = trained(kind := getattr(own_unets, name))[0], other_input(kind)
    net = models.unet(nn.ModuleDict({"net": model, "loss": nn.BCELoss(torch.ones(1))}))
    assert (list(net.inputs), list(net.outputs)) == (["image"], ["logits"])
    assert_close(net.evaluate(other), expected(model, other), 1e-4)
