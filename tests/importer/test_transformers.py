"""SegFormer, DETR and Depth Anything, from the modules of Hugging Face's transformers."""

import os

import numpy as np
import pytest
import torch

from tests.support.checks import assert_close, error, expected, run_poisoned
from tests.support.detectors import detr
from tests.support.families import Family, bus_photo
from tests.support.ways import with_slow
from trtdsl import TrtDslWarning, from_torch
from trtdsl.vision import Predictor, read_image


def segformer():
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    return SegformerForSemanticSegmentation(SegformerConfig(num_labels=5, depths=[1] * 4))


def small_detr():
    from transformers import ResNetConfig

    stages = {"hidden_sizes": [16, 32, 48, 64], "depths": [1] * 4, "out_features": ["stage4"]}
    layers = {"encoder_layers": 1, "decoder_layers": 2, "d_model": 64, "num_queries": 20}
    return detr(backbone_config=ResNetConfig(**stages), **layers)


def depth_anything():
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

    layers = {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 2}
    backbone = Dinov2Config(**layers, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    config = DepthAnythingConfig(backbone_config=backbone, reassemble_hidden_size=64)
    return DepthAnythingForDepthEstimation(config)


MODELS = {
    "SegFormer": Family(segformer),
    "DETR": Family(small_detr, (1, 3, 96, 128)),
    "Depth Anything": Family(depth_anything, (1, 3, 98, 126)),
}


def imported(name):
    """With no options, and an input of another shape than the example's."""
    model = small_detr() if name == "DETR" else MODELS[name].model()
    x = torch.rand(MODELS[name].shape)
    if name == "Depth Anything":  # its head calls int() on the number of patches
        with pytest.warns(TrtDslWarning, match="holds dimension [23] .* between (98|126) and"):
            net = from_torch(model, x)
        x = torch.rand(2, *x.shape[1:])
    else:
        net, x = from_torch(model, x), torch.rand(2, 3, 131, 75)
    wanted = expected(model, x)
    assert list(net.outputs) == list(wanted)
    assert all(y.std(1).mean() > 0.01 for y in wanted.values())
    return net, x, list(wanted.values())


@pytest.mark.parametrize("name", with_slow(MODELS, ["DETR", "Depth Anything"]))
def test_imports_unchanged(name):
    net, x, wanted = imported(name)
    assert_close(net.evaluate(x), wanted, 1e-4)
    assert net.build_engine(verify=False).outputs.keys() == net.outputs.keys()


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_verified_engine(name):
    net, x, wanted = imported(name)
    assert error(run_poisoned(net.build_engine(), x), wanted) <= 1e-2


def test_segformer_gives_the_mask_of_its_processor():
    from transformers import SegformerImageProcessor

    model, frame = MODELS["SegFormer"].model(), read_image(bus_photo())[:768:12, :768:8].copy()
    processor = SegformerImageProcessor(do_resize=False)
    x = processor(frame, return_tensors="pt").pixel_values
    (wanted,) = processor.post_process_semantic_segmentation(model(x), [frame.shape[:2]])
    scaling = {"mean": processor.image_mean, "std": processor.image_std}
    predictor = Predictor(from_torch(model, x, dynamic=False), reference=True, **scaling)
    assert len(wanted.unique()) > 1
    assert np.mean(predictor(frame).mask == wanted.numpy()) > 0.999


@pytest.mark.skipif(not os.environ.get("TRTDSL_DETR"), reason="needs the trained DETR")
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_trained_detr_finds_the_bus_and_its_people(on_gpu):
    from transformers import DetrForObjectDetection, DetrImageProcessor

    model = DetrForObjectDetection.from_pretrained(os.environ["TRTDSL_DETR"])
    processor = DetrImageProcessor(size={"shortest_edge": 384, "longest_edge": 512})
    x = processor(read_image(bus_photo()), return_tensors="pt").pixel_values
    net, wanted = from_torch(model, x, dynamic=False), expected(model, x)
    results = net.build_engine()(x) if on_gpu else net.evaluate(x)
    scores, labels = wanted["logits"][0].softmax(1)[:, :-1].max(1)
    kept = scores > 0.95
    assert {"bus", "person"} <= {model.config.id2label[int(label)] for label in labels[kept]}
    logits, boxes = (torch.as_tensor(results[name][0]).cpu()[kept] for name in list(wanted)[:2])
    assert logits.argmax(1).equal(labels[kept])
    assert (boxes - wanted["pred_boxes"][0, kept]).abs().max() < (1e-2 if on_gpu else 1e-5)
