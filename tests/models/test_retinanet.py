import numpy as np
import pytest
import torch
from torchvision.models import detection

from tests.support.checks import assert_close, expected
from tests.support.randomise import randomise
from tests.support.ways import guesses_allowed, in_four_ways
from trtdsl import Range, models
from trtdsl.vision import Predictor

pytestmark = guesses_allowed

SIZES = {"min_size": 128, "max_size": 200}
RAW_HEADS = {
    f"{head}{level}": f"head.{head}_head.{level}"
    for head in ("classification", "regression")
    for level in range(5)
}


def retinanet(version, x):
    make = getattr(detection, "retinanet_resnet50_fpn" + "_v2" * (version == 2))
    model = randomise(make(weights_backbone=None, num_classes=5, **SIZES), x)
    raw = []
    model.head.register_forward_hook(lambda _, __, result: raw.append(result))
    with torch.no_grad():
        model(x)
        for conv, name, spread in [
            (model.head.classification_head.cls_logits, "cls_logits", 0.6),
            (model.head.regression_head.bbox_reg, "bbox_regression", 0.2),
        ]:
            conv.weight *= spread / raw[0][name].std()
        model.head.classification_head.cls_logits.bias -= 4.3
    return model, raw


def joined(results):
    parts = [results[name] for name in RAW_HEADS]
    return torch.cat(parts[:5], 1), torch.cat(parts[5:], 1)


def assert_same_boxes(results, wanted):
    for image, found in enumerate(wanted):
        count = results["count"][image]
        assert 10 < count == len(found["boxes"])
        np.testing.assert_allclose(results["scores"][image, :count], found["scores"], rtol=1e-3)
        distances = torch.cdist(found["boxes"].double(), results["boxes"][image, :count].double())
        assert distances.min(1).values.max() < 0.05
        assert results["labels"][image, :count].sort().values.equal(found["labels"].sort().values)


@pytest.mark.parametrize("version", [1, 2])
def test_agrees_with_torchvision(version):
    model, raw = retinanet(version, torch.rand(2, 3, 100, 140))
    net = models.fpn(model.state_dict(), **SIZES)
    for source, size in [(net, (98, 140)), (models.load(model), (190, 70))]:
        x = torch.rand(2, 3, *size)
        assert_same_boxes(source.evaluate(x), expected(model, x))
        assert_close(joined(source.cut(**RAW_HEADS).evaluate(x)), raw[-1], 1e-4)
    shape, batch = (x.shape, 2) if version == 1 else (None, -1)
    assert net.build_engine(shape, verify=False).outputs["boxes"].shape == (batch, 300, 4)


@pytest.mark.gpu
@in_four_ways
@pytest.mark.parametrize("version", [1, 2])
def test_on_the_gpu(version, dynamic, precision):
    x = torch.rand(1, 3, 98, 140)
    model, raw = retinanet(version, x)
    (wanted,), net = expected(model, x), models.fpn(model).expose(**RAW_HEADS)
    shape = Range((1, 3, 64, 64), (1, 3, 128, 128), (2, 3, 400, 400)) if dynamic else x.shape
    results = net.build_engine(shape, precision, verify=False)(x)
    assert_close(joined(results), raw[-1], 1e-2)
    assert abs(int(results["count"]) - len(wanted["boxes"])) <= 0.1 * len(wanted["boxes"])
    assert torch.cdist(wanted["boxes"][:10], results["boxes"][0]).min(1).values.median() < 1


def test_on_frames():
    frame = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    x = torch.tensor(frame).permute(2, 0, 1)[None] / 255
    model, _ = retinanet(1, x)
    result = Predictor(models.fpn(model), reference=True)(frame)
    np.testing.assert_allclose(
        [item.score for item in result], expected(model, x)[0]["scores"], rtol=1e-3
    )
