"""Random detectors that find a plausible number of objects, and the comparison of objects."""

import re

import torch
from torch import nn

from tests.support.families import yolo
from tests.support.randomise import randomise

CLASSES = ["forklift", "pallet", "traffic cone"]


@torch.no_grad()
def ultralytics(name, **arguments):
    """YOLO-World gets the classes `CLASSES`, with random embeddings in place of CLIP's."""
    model = yolo(name, **arguments)
    head = model.model[-1]
    if "world" in name:
        model.txt_feats = nn.functional.normalize(torch.randn(1, len(CLASSES), 512), dim=2)
        head.nc, model.names = len(CLASSES), list(CLASSES)
        for gate in (part for part in model.modules() if hasattr(part, "gl")):
            gate.gl.weight *= 10
        for contrast in head.cv4:
            contrast.bias -= 2
    if "rtdetr" in name:  # a trained layer changes its input and its boxes only a little
        for layer in head.decoder.layers:
            for last in (layer.self_attn.out_proj, layer.cross_attn.output_proj, layer.linear2):
                last.weight *= 0.2
        for boxes in (head.enc_bbox_head, *head.dec_bbox_head):
            boxes.layers[-1].weight *= 0.05
        head.dec_score_head[-1].bias -= 4
    return model


@torch.no_grad()
def torchvision_detector(name, x, classes=5, **arguments):
    """FCOS, SSD or SSDlite, by the name of its constructor. Its heads are scaled on `x`."""
    from torchvision.models import detection

    torch.manual_seed(0)
    model = getattr(detection, name)(weights_backbone=None, num_classes=classes, **arguments)
    raw, head = head_outputs(randomise(model, x), x), model.head
    if "fcos" in name:
        ends = {
            "cls_logits": [head.classification_head.cls_logits],
            "bbox_regression": [head.regression_head.bbox_reg],
        }
        head.classification_head.cls_logits.bias -= 4.5
        head.regression_head.bbox_reg.bias += 2
    else:
        parts = {"cls_logits": head.classification_head, "bbox_regression": head.regression_head}
        ends = {
            key: [m if isinstance(m, nn.Conv2d) else m[1] for m in part.module_list]
            for key, part in parts.items()
        }
        for conv in ends["cls_logits"]:
            conv.bias[::classes] += 6  # the background
    for key, convs in ends.items():
        for conv in convs:
            conv.weight /= raw[key].std()
    return model


@torch.no_grad()
def detr(**settings):
    """Its layers change their input only a little, or all queries would find the same object."""
    from transformers import DetrConfig, DetrForObjectDetection

    model = randomise(DetrForObjectDetection(DetrConfig(**settings)), torch.rand(2, 3, 96, 128))
    for name, weight in model.named_parameters():
        if re.search(r"fc2|self_attn\.o", name):
            weight *= 0.1
    model.model.query_position_embeddings.weight *= 10
    return model


@torch.no_grad()
def head_outputs(model, x):
    raw = []
    with model.head.register_forward_hook(lambda _, __, result: raw.append(result)):
        model.eval()(x)
    return raw[0]


def share_found(wanted, found, pixels, score):
    """Of rows of a box, a score and a label, the share that is among `found`, within those."""
    gaps = (torch.as_tensor(wanted)[:, None] - torch.as_tensor(found)[None]).abs()
    return float((gaps <= torch.tensor([*[pixels] * 4, score, 0])).all(2).any(1).float().mean())


def rows_of(detections):
    return torch.tensor([[*item.box, item.score, item.label] for item in detections])
