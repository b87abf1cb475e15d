import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support.checks import ROOT, network
from tests.support.families import FAMILIES
from trtdsl import Range, TrtDslError, models, ops
from trtdsl.vision import Predictor, for_frames, gpu_tiles, read_image, run_tiled
from trtdsl.vision.tiles import blended
from trtdsl.vision.tiling import Tiling

on_both = pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
FRAME = read_image(ROOT / "weights/textures.png")


@pytest.fixture(scope="module")
def textures():
    return models.unet(ROOT / "weights/textures.safetensors")


def plain_mask(net, frame):
    return net.evaluate(frame[None, None, ..., 0] / 255).argmax(1)[0]


@on_both
def test_a_mask_at_the_frames_size(textures, on_gpu):
    predict = Predictor(textures, reference=not on_gpu)
    for frame in (FRAME, FRAME[:87, :65]):
        result = predict(frame)
        assert (result.mask == plain_mask(textures, frame)).mean() > 0.999
        assert result.draw().size == frame.shape[1::-1]
    assert [item["name"] for item in predict(FRAME).to_dict()["classes"]] == [
        "brick",
        "grass",
        "gravel",
    ]
    assert predict(FRAME[:3, :2]).mask.shape == (3, 2)


@on_both
@pytest.mark.parametrize("size", [None, (64, 96)])
def test_resize_padding_channel_order_and_normalisation(on_gpu, size):
    model = FAMILIES["FPN resnet34"].model()
    frame = (
        np.random.default_rng(0).integers(0, 256, (9, 10, 3), np.uint8).repeat(8, 0).repeat(9, 1)
    )
    x = torch.tensor(frame).permute(2, 0, 1)[None] / 255
    x = F.interpolate(x, size, mode="bilinear") if size else x
    x = (x - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor(
        [0.229, 0.224, 0.225]
    )[:, None, None]
    with torch.no_grad():
        model.segmentation_head[0].bias -= model(
            F.pad(x, (0, -x.shape[3] % 32, 0, -x.shape[2] % 32))
        ).mean((0, 2, 3))
        logits = (
            F.interpolate(model(x), (72, 90), mode="bilinear")
            if size
            else model(F.pad(x, (0, 6, 0, 24)))[..., :72, :90]
        )
    framed = for_frames(models.fpn(model), size=size, bgr=True)
    run = framed.build_engine(verify=False)
    mask = (run if on_gpu else framed.evaluate)(frame[None, ..., ::-1])
    assert mask.dtype == np.uint8
    assert len(np.unique(mask)) == 3
    assert (mask == logits.argmax(1).numpy()).mean() > (0.99 if on_gpu else 0.999)


@pytest.mark.parametrize("shape", [(2, 3, 70, 45), (1, 3, 9, 100), (1, 2, 20, 33, 40)])
def test_tiles_of_a_pointwise_model_add_up_to_the_whole(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    net = network(ops.tanh, (1, shape[1], *[16] * (len(shape) - 2)))
    np.testing.assert_allclose(run_tiled(net.evaluate, x, 16), np.tanh(x), atol=1e-5)


@on_both
def test_tiles_leave_no_seams(textures, on_gpu):
    model, tile = (
        (textures.build_engine((1, 1, 128, 128)), None) if on_gpu else (textures.evaluate, 128)
    )
    logits = run_tiled(model, FRAME[None, None, ..., 0] / 255, tile, overlap=0.5)
    assert (logits.argmax(1) == plain_mask(textures, FRAME)).mean() > 0.99


@on_both
def test_a_large_image_is_tiled(textures, on_gpu):
    frame = np.tile(FRAME[:64], (1, 5, 1))
    mask = Predictor(textures, reference=not on_gpu, verify=False)(frame).mask
    assert (mask == plain_mask(textures, frame)).mean() > 0.9


@pytest.mark.gpu
@pytest.mark.parametrize("framed", [False, True])
def test_a_saved_engine(textures, framed):
    engine = (for_frames(textures) if framed else textures).build_engine(verify=False)
    results = list(Predictor(engine).stream([FRAME, FRAME[:100], FRAME]))
    assert (results[1].mask == plain_mask(textures, FRAME[:100])).mean() > 0.995
    assert results[0].names == ["brick", "grass", "gravel"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sise": 3}, "'size'"),
        ({"mean": (1, 2)}, "one number, or 1"),
        ({"std": 0}, "not 0"),
        ({"size": 0}, "size must"),
    ],
)
def test_bad_options(textures, options, message):
    with pytest.raises(TrtDslError, match=message):
        Predictor(textures, reference=True, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("budget", [None, 200_000, 1])
@pytest.mark.parametrize("tile", [(16, 24), (8, 16, 12)])
def test_tiles_on_the_gpu_are_those_on_the_host(tile, budget):
    pool = ops.avg_pool2d if len(tile) == 2 else lambda x, _: x
    net = network(lambda x: pool(x - x.mean(-1, keepdim=True), 2)[:, :2], (2, 3, *tile))
    x = np.random.default_rng(0).normal(size=(3, 3, 13, 70, 45)[: len(tile) + 2]).astype("f")
    wanted = blended(net.evaluate, x, Tiling.even(x.shape[2:], tile, 0.25), 2)
    result = run_tiled(net.build_engine(None, "fp32"), x, memory_budget=budget)
    np.testing.assert_allclose(result, wanted, atol=1e-5)


def test_tiles_are_blended_as_by_monai():
    from monai.inferers import sliding_window_inference

    x, bell = torch.randn(1, 2, 16, 24, 32), torch.exp(-0.5 * ((torch.arange(16) - 7.5) / 2) ** 2)
    weights = bell[:, None, None] * bell[:, None] * bell
    wanted = sliding_window_inference(x, 16, 1, F.instance_norm, 0.5, roi_weight_map=weights)
    net = network(ops.instance_norm, (1, 2, 16, 16, 16))
    result = blended(net.evaluate, x.numpy(), Tiling.even(x.shape[2:], (16, 16, 16), 0.5), 1)
    np.testing.assert_allclose(result, wanted, atol=1e-5)


@pytest.mark.gpu
def test_an_image_that_does_not_fit_the_gpu_passes_through_it(textures, monkeypatch):
    predict = Predictor(textures.build_engine(Range((1, 1, 64, 64), *[(1, 1, 128, 128)] * 2)))
    wanted = predict(FRAME).mask
    monkeypatch.setattr(gpu_tiles, "_room", lambda *_: 40_000)
    monkeypatch.setattr(gpu_tiles, "_BAND", 100_000)
    assert (predict(FRAME).mask == wanted).mean() > 0.9999
    assert (wanted == plain_mask(textures, FRAME)).mean() > 0.98


def test_thresholds_change_with_no_new_engine():
    predict = Predictor(network(lambda x: x[:, :1] - 0.5, ("n", 3, "h", "w")), reference=True)
    stricter = predict.with_thresholds(threshold=0.125)
    assert np.array_equal(stricter(FRAME).mask, FRAME[..., 0] > 159)
    assert np.array_equal(predict(FRAME).mask, FRAME[..., 0] > 127)
    assert len(predict._runners) == 1
    with pytest.raises(TrtDslError, match="0 to 1"):
        predict.with_thresholds(score_threshold=50)
