"""A builder that is given a live module returns all that its `forward` does, or refuses."""

import copy
import random
from collections import OrderedDict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.models.test_classic_unet import small
from tests.support.checks import assert_close, expected
from tests.support.families import FAMILIES, SHALLOW, nnunet, smp, yolo
from trtdsl import TrtDslError, TrtDslWarning, from_torch, load_weights, models
from trtdsl.models import live
from weights.classic_unet import ClassicUNet, Up


def tiny():
    return small(width=4, depth=1)


def chain(**parts):
    return nn.Sequential(OrderedDict(parts))


class Holder(nn.Module):
    """A training wrapper with no `forward`."""

    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            self.add_module(name, part)


class Calls(Holder):
    def __init__(self, function, **parts):
        super().__init__(**parts)
        self.function = function

    def forward(self, x):
        return self.function(self, x)


class Normalize(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.rand(3, 1, 1))

    def forward(self, x):
        return (x - self.mean) * 4


def hooked():
    model = tiny()
    model.down1.register_forward_hook(lambda _, __, y: -y)
    return model


def resizes_where_it_would_pad():
    class Resizing(Up):
        def forward(self, x, skip):
            return self.conv(torch.cat([skip, F.interpolate(self.up(x), skip.shape[2:])], 1))

    model = tiny()
    model.up1.__class__ = Resizing
    return model


@pytest.fixture
def never_imports(monkeypatch):
    monkeypatch.setattr(live, "imported", lambda *_: pytest.fail("the layout should have done"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: chain(model=tiny(), act=nn.Sigmoid()),
        lambda: nn.Sequential(Normalize(), tiny()),
        hooked,
        resizes_where_it_would_pad,
    ],
)
def test_what_the_layers_do_not_tell_is_imported(make):
    model, x = make(), torch.rand(2, 3, 21, 30)
    net = models.unet(model)
    assert (list(net.inputs), list(net.outputs)) == (["image"], ["logits"])
    assert_close(net.evaluate(x), expected(model, x))


def test_a_forward_that_cannot_be_imported_or_run_is_refused():
    branches = Calls(lambda m, x: m.model(x / 255 if x.max() > 1 else x), model=tiny())
    with pytest.raises(TrtDslError, match=r"(?s)relative error.*branch on data"):
        models.unet(branches)
    fails = Calls(lambda m, batch: m.model(batch["image"]), model=tiny())
    with pytest.raises(TrtDslError, match=r"can't be checked.*strict=False"):
        models.unet(fails)
    with pytest.warns(TrtDslWarning, match="can't be checked"):
        net = models.unet(fails, strict=False)
    assert_close(net.evaluate(x := torch.rand(1, 3, 8, 8)), expected(fails.model, x))


def test_options_may_describe_forward_but_cannot_hide_it():
    inner, x = smp("Unet", "resnet18", **SHALLOW).model(), torch.rand(1, 3, 16, 16)
    model = Calls(lambda m, x: m.net(x).sigmoid(), net=inner)
    assert_close(models.unet(model, final_activation="sigmoid").evaluate(x), expected(model, x))
    with pytest.raises(TrtDslError, match="forward computes something else"):
        models.unet(model, resize_mode="bilinear")


@pytest.mark.usefixtures("never_imports")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: Calls(lambda m, x: m.net(x), ema=tiny(), net=model, head=nn.Conv2d(1, 1, 1)),
        lambda model: Holder(unet=model, criterion=nn.BCEWithLogitsLoss(torch.ones(2))),
        lambda model: {"model": nn.DataParallel(model), "epoch": 3},
        lambda model: torch.compile(model, backend=lambda *_: pytest.fail("it was compiled")),
        lambda model: copy.deepcopy(model).double(),
    ],
)
def test_wrappers_that_change_nothing(wrap):
    model, x = tiny(), torch.rand(1, 3, 9, 12)
    net = models.unet(wrap(model))
    assert net.find("inc.double_conv.0")
    assert_close(net.evaluate(x), expected(model, x))


def test_the_model_in_a_wrapper_with_no_forward_is_checked():
    model, x = hooked(), torch.rand(1, 3, 8, 8)
    assert_close(models.unet(Holder(model=model)).evaluate(x), expected(model, x))
    with pytest.raises(TrtDslError, match=r"beside it 'act \(Sigmoid\)'"):
        models.unet(Holder(model=tiny(), act=nn.Sigmoid()))


@pytest.mark.usefixtures("never_imports")
def test_deep_supervision_and_magnified_rounding_are_no_departures():
    supervised = nnunet("PlainConvUNet", (1, 1, 16, 16), [1, 2, 2], deep_supervision=True)
    for family in (supervised, FAMILIES["Unet timm-efficientnet-b1"]):
        assert list(models.unet(family.model()).outputs) == ["logits"]


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n"])
def test_a_detector_whose_scores_are_changed_is_refused(name):
    model = yolo(name)
    if "26" in name:
        model.end2end = True
    scores = (model.model[-1].one2one_cv3 if "26" in name else model.model[-1].cv3)[0]
    scores[-1].bias.data -= 8 * ("26" not in name)  # as a trained one scores noise
    scores.register_forward_hook(lambda _, __, y: y + 0.5)
    with pytest.raises(TrtDslError, match=r"layers of a YOLO.*forward computes something else"):
        models.yolo(model)


def test_a_retinanet_whose_boxes_are_changed_is_refused():
    from torchvision.models.detection import RetinaNet

    model = RetinaNet(FAMILIES["ResNet-18 FPN p6 from p5"].model(), 2)
    assert "boxes" in models.fpn(model).outputs
    model.head.regression_head.register_forward_hook(lambda _, __, y: y + 0.3)
    with pytest.raises(TrtDslError, match="forward computes something else"):
        models.fpn(model)
    assert (model.transform.min_size, model.score_thresh) == ((800,), 0.05)


class Restless(ClassicUNet):
    def forward(self, x):
        self.cache, self.calls = x, self.calls + 1
        self.history.append(torch.rand(1) + random.random() + np.random.rand())
        self.total += 1
        return super().forward(x)


def restless(dtype):
    model = Restless(width=4, depth=1)
    model.calls, model.history = 0, []
    model.register_buffer("total", torch.zeros(()), persistent=False)
    model.down1.eval()
    return model.to(dtype)


def snapshot(model):
    tensors = [*model.parameters(), *model.buffers()]
    return (
        [(id(x), x.device, x.dtype, x.requires_grad, x.tolist()) for x in tensors],
        [(part.training, sorted(vars(part))) for part in model.modules()],
        (model.calls, list(model.history)),
        (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_module_is_left_as_it_was(dtype):
    model, seen = restless(dtype), []
    model.inc.register_forward_hook(lambda _, __, y: seen.append(y))
    before = snapshot(model)
    models.unet(model)
    assert (snapshot(model), seen) == (before, [])


def test_a_failed_import_leaves_the_module_as_it_was():
    before = snapshot(model := restless(torch.float32))
    with pytest.raises(TrtDslError, match="branch on data"):
        from_torch(
            Calls(lambda m, x: m.net(x) if m.net(x).sum() > 0 else x, net=model),
            torch.rand(1, 3, 8, 8),
        )
    assert snapshot(model)[:3] == before[:3]


@pytest.mark.gpu
def test_a_module_on_the_gpu_stays_there():
    model, x = tiny(), torch.rand(1, 3, 8, 8)
    wanted = expected(model, x)
    net = models.unet(nn.DataParallel(model.cuda()))
    assert all(weight.is_cuda for weight in model.state_dict().values())
    assert_close(net.evaluate(x), wanted)


def halved(module, inputs, output):
    return output / 2


@pytest.mark.parametrize("extracted", [False, True])
@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda model: chain(model=model, act=nn.Sigmoid()), r"beside it 'act \(Sigmoid\)'"),
        (lambda model: nn.Sequential(nn.Upsample(None, 2), model), r"'0 \(Upsample\)'"),
        (lambda model: nn.DataParallel(chain(pre=Normalize(), model=model)), "'pre.mean'"),
        (lambda model: chain(model=model, end=torch.fx.symbolic_trace(nn.Tanh())), "module end"),
        (lambda model: (model.inc.register_forward_hook(halved), model)[1], "a hook on inc"),
        (lambda model: (setattr(model.inc, "forward", abs), model)[1], "replaced forward on inc"),
    ],
)
def test_a_pickled_module_that_does_more_is_refused(wrap, message, extracted, tmp_path):
    torch.save(wrap(tiny()), path := tmp_path / "whole.pt")
    if extracted:
        load_weights(path).save(path := tmp_path / "whole.safetensors")
    with pytest.raises(TrtDslError, match=message):
        models.unet(path)


def test_a_pickled_wrapper_of_the_users_own_is_said(tmp_path):
    model, x = tiny(), torch.rand(1, 3, 8, 8)
    torch.save(Holder(net=model, loss=nn.L1Loss(), drop=nn.Dropout()), tmp_path / "whole.pt")
    with pytest.warns(TrtDslWarning, match="out of 'Holder', whose forward is assumed"):
        assert_close(models.unet(tmp_path / "whole.pt").evaluate(x), expected(model, x))
