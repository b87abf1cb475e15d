"""Networks that are imported, edited or written by hand, whose metadata says little."""

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import skimage.data
import torch
import torch.nn.functional as F
from torch import nn

from models.denoiser import denoiser
from tests.support.checks import expected, network
from tests.support.randomise import randomise
from trtdsl import TrtDslError, TrtDslWarning, from_torch, load_weights, models, ops
from trtdsl.vision import Predictor, for_frames, run_tiled
from trtdsl.vision.fitting import recipe_for
from trtdsl.vision.tiles import _least_batch, blended
from trtdsl.vision.tiling import Tiling

PHOTO = skimage.data.astronaut()[:300:4, 100:380:4].copy()
X = torch.tensor(PHOTO).permute(2, 0, 1)[None] / 255
ANY = ("n", 3, "h", "w")
on_both = pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])


def mask_of(net, **options):
    return Predictor(net, reference=True, **options)(PHOTO).mask


def redness(x):
    return (x[:, :1] - 0.601) * 4


@pytest.mark.parametrize(
    "ending",
    [
        lambda x: x,
        ops.sigmoid,
        ops.tanh,
        ops.hardsigmoid,
        lambda x: 1 / (1 + ops.exp(-x)),
        lambda x: 1 - ops.sigmoid(-x),
        lambda x: (x.sigmoid() + (2 * x).sigmoid()) / 2,
        lambda x: x.sigmoid() * 255,
        lambda x: x.clamp(-10, 30),
        lambda x: ops.cat([-x, x], 1).softmax(1)[:, 1:],
        lambda x: ops.interpolate(x.sigmoid(), x.shape[2:], mode="bilinear"),
    ],
)
def test_the_threshold_follows_the_ending(ending):
    net = network(lambda x: ending(redness(x)), ANY)
    np.testing.assert_array_equal(mask_of(net), PHOTO[..., 0] > 153)


def test_log_probabilities_need_a_threshold():
    net = network(lambda x: ops.log(redness(x).sigmoid()), ANY)
    with pytest.raises(TrtDslError, match="Give threshold"):
        mask_of(net)
    np.testing.assert_array_equal(mask_of(net, threshold=np.log(0.5)), PHOTO[..., 0] > 153)


@on_both
def test_an_engine_knows_that_it_ends_in_a_sigmoid(on_gpu):
    model = nn.Sequential(nn.Conv2d(3, 1, 1), nn.Sigmoid())
    model[0].bias.data -= model[0](X).median().item()
    net, wanted = from_torch(model, X), expected(model, X)[0, 0].numpy() > 0.5
    engine = net.build_engine(precision="fp32", tf32=False)
    assert recipe_for(engine, {}).threshold == 0.5
    assert (
        Predictor(engine if on_gpu else net, reference=not on_gpu)(PHOTO).mask == wanted
    ).mean() > 0.999


def test_an_edit_moves_the_threshold_and_the_preprocessing_shows():
    model = randomise(smp.Unet("resnet18", 3, None, decoder_channels=(8, 8, 8)), X[..., :64, :64])
    net = models.unet(model)
    model.segmentation_head[0].bias.data -= float(np.median(net.evaluate(X[..., :64, :64].numpy())))
    net = models.unet(model)
    wanted = mask_of(net, mean=0, std=1)
    assert 0.1 < wanted.mean() < 0.9
    edited = net.insert_after(net.layers[-1], ops.sigmoid)
    assert (mask_of(edited, mean=0, std=1) == wanted).mean() > 0.999
    edited.metadata["threshold"] = 0.5
    assert (mask_of(edited.remove(edited.layers[-1]), mean=0, std=1) == wanted).mean() > 0.999
    assert "mean=0.485,0.456,0.406 std=0.229,0.224,0.225" in repr(Predictor(net))
    assert "no mean or std" in Predictor(network(redness, ANY)).preprocessing


@pytest.mark.parametrize("shape", [ANY, ("n", 3, "32*h", "32*w"), (2, 3, 64, 96)])
@pytest.mark.parametrize("factor", [0.25, 0.5, 2])
def test_logits_of_another_size_are_resized(shape, factor):
    net = network(lambda x: ops.interpolate(x[:, :2], None, factor, "bilinear"), shape)
    x = F.pad(X, (0, 26, 0, 21)) if "32*h" in shape else X
    x = F.interpolate(X, shape[2:], mode="bilinear") if shape[2] == 64 else x
    logits = F.interpolate(x[:, :2], None, factor, "bilinear")
    logits = F.interpolate(logits, (96, 96) if "32*h" in shape else (75, 70), mode="bilinear")
    wanted = logits[0, :, :75, :70].argmax(0).numpy()
    assert (mask_of(net, task="semantic") == wanted).mean() > 0.995


def test_a_lost_border_is_not_stretched_over():
    net = network(lambda x: ops.avg_pool2d(redness(x), 9, 1), ANY)
    wanted = F.pad(F.avg_pool2d(redness(X), 9, 1), (4, 4, 4, 4), "replicate")[0, 0] > 0
    assert (mask_of(net) == wanted.numpy()).mean() > 0.999
    assert for_frames(net).build_engine(verify=False).outputs["mask"].shape == (-1, -1, -1)


def blur(x):
    return ops.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("metadata", [{}, {"task": "semantic"}])
def test_a_denoiser_asks_for_its_task(channels, metadata):
    net = network(blur, ("n", channels, "h", "w"))
    net.metadata = metadata
    for use in (Predictor, for_frames):
        with pytest.raises(TrtDslError, match='task="image"'):
            use(net)


def test_three_channels_that_may_be_classes():
    net = network(lambda x: 0.5 - x, ANY)
    with pytest.warns(TrtDslWarning, match="taken for classes"):
        np.testing.assert_array_equal(mask_of(net), PHOTO.argmin(2))
    np.testing.assert_array_equal(mask_of(net, task="semantic"), PHOTO.argmin(2))
    for ending in (ops.relu, lambda x: ops.interpolate(x, None, 2)):
        with pytest.raises(TrtDslError, match='task="image"'):
            mask_of(network(lambda x, ending=ending: ending(0.5 - x), ANY))


@on_both
@pytest.mark.parametrize(
    ("times", "options"), [(1, {}), (2, {"mean": 0.5, "std": 0.5, "bgr": True})]
)
def test_a_new_image(times, options, on_gpu):
    net = network(lambda x: ops.interpolate(x, None, times), ("n", 3, "8*h", "8*w"))
    predict = Predictor(net, reference=not on_gpu, precision="fp32", task="image", **options)
    result = predict(PHOTO[..., ::-1] if options else PHOTO)
    np.testing.assert_array_equal(result.draw(), PHOTO.repeat(times, 0).repeat(times, 1))
    engine = for_frames(net, task="image", **options).build_engine(verify=False)
    assert engine.outputs["pixels"].dtype == "uint8"


def test_a_large_new_image_is_tiled():
    frame = np.tile(PHOTO[:8], (1, 30, 1))
    predict = Predictor(network(lambda x: 1 - x, ANY), reference=True, task="image")
    np.testing.assert_array_equal(predict(frame).pixels, 255 - frame)


def test_a_trained_denoiser(checkpoints):
    net, clean = (
        denoiser(load_weights(checkpoints / "noise2noise-gaussian.pt")),
        skimage.data.chelsea()[:100, :130],
    )
    with pytest.raises(TrtDslError, match="as a denoiser does"):
        Predictor(net)
    noisy = np.random.default_rng(0).normal(clean, 25).clip(0, 255).astype(np.uint8)
    result = Predictor(net, reference=True, task="image")(noisy)
    assert np.abs(result.pixels.astype(int) - clean).mean() < 8


@pytest.mark.parametrize("ending", [lambda x: x, lambda x: x.softmax(1)])
def test_a_classifier_gets_one_softmax(ending):
    net = network(lambda x: ending(x.mean((2, 3)) * 9), ANY)
    with pytest.raises(TrtDslError, match='task="classify"'):
        Predictor(net)
    scores = Predictor(net, reference=True, task="classify")(PHOTO).scores
    np.testing.assert_allclose(scores, (X.mean((2, 3)) * 9).softmax(1)[0], atol=1e-5)


def test_tiles_whose_logits_are_smaller():
    net = network(lambda x: ops.avg_pool2d(x, 4), ANY)
    wanted = F.interpolate(F.avg_pool2d(X[..., :64, :64], 4), (64, 64), mode="bilinear")
    np.testing.assert_allclose(run_tiled(net.evaluate, X[..., :64, :64], 64), wanted, atol=1e-5)
    with pytest.raises(TrtDslError, match="of their own size"):
        run_tiled(network(lambda x: ops.avg_pool2d(x, 9, 1), ANY).evaluate, X, 64)


@on_both
def test_tiles_fill_a_fixed_batch(on_gpu):
    net, x = network(ops.tanh, (8, 3, 32, 32)), torch.cat([X, 1 - X, -X])
    engine = net.build_engine(precision="fp32")
    if on_gpu:
        result = run_tiled(engine, x)
        assert Predictor(engine, task="semantic")(PHOTO).mask.shape == (75, 70)
    else:
        tiling = Tiling.even(x.shape[2:], (32, 32), 0.25)
        result = blended(net.evaluate, x.numpy(), tiling, _least_batch(engine, (32, 32)))
    np.testing.assert_allclose(result, x.tanh(), atol=1e-4)


def test_a_task_that_does_not_fit():
    net = network(redness, ANY)
    with pytest.raises(TrtDslError, match="Pool or flatten"):
        Predictor(net, task="classify")
    net.metadata = {"task": "detect", "head": "cells"}
    with pytest.raises(TrtDslError, match="task is 'detect'"):
        Predictor(net, task="pose")
