"""Write networks and PyTorch's results for the tests here: python -m tests.classic.write_cases DIR

Classic TensorRT may live in a Python that has no PyTorch, so the two steps are apart.
"""

import functools
import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.ops import nms

from tests.ops import test_table as table
from tests.support.checks import ROOT, expected, listed, network
from tests.support.families import FAMILIES, bus_photo
from tests.support.resize_cases import make_case
from trtdsl import Range, models, ops, quantize, scope
from trtdsl.ops.suppression import pick
from trtdsl.vision import Predictor, for_frames, read_image, run_tiled


def write(folder, name, net, inputs, wanted, shapes=None, precision="fp32", tolerance=1e-5):
    stem = folder / f"{len(list(folder.glob('*.json'))):04}"
    net.save(f"{stem}.safetensors")
    arrays = {f"in{n}": x for n, x in enumerate(listed(inputs))}
    np.savez(stem, **arrays, **{f"out{n}": y for n, y in enumerate(listed(wanted))})
    shapes = shapes or {
        k: Range(*[tuple(x.shape)] * 3) for k, x in zip(net.inputs, inputs, strict=True)
    }
    corners = {key: shape.corners for key, shape in shapes.items()}
    facts = {"name": name, "shapes": corners, "precision": precision, "tolerance": tolerance}
    stem.with_suffix(".json").write_text(json.dumps(facts))


def operators():
    """Each case of the table in FP16, the default, and in FP32, static and dynamic by turns."""
    for index, (code, texts) in enumerate(table.CASES):
        if "bfloat16" in code:
            continue
        net, xs = table.dsl(code, texts), [table.data(text, 1) for text in texts]
        wanted = table.run(code, table.PyTorch(), *xs)
        ranges = {
            name: Range(table.shape(text, 1), *[table.shape(text, 1 + index % 2)] * 2)
            for name, text in zip("xyz", texts, strict=False)
        }
        yield f"fp16: {code}", net, xs, wanted, None, "fp16", 1e-2
        yield f"fp32: {code}", net, xs, wanted, ranges
    for case in map(make_case, range(100)):
        tolerance = 0 if "nearest" in case.arguments["mode"] else 1e-5
        yield (
            str(case),
            case.network(),
            case.inputs(),
            case.expected(),
            case.ranges(),
            "fp32",
            tolerance,
        )


def plugins():
    x, scales = torch.randn(2, 4, 8, 6), torch.rand(3, 4) + 0.5

    def three(x):
        return [ops.instance_norm_plugin(x, scale, eps=0.1**n) for n, scale in enumerate(scales)]

    wanted = [F.instance_norm(x, weight=scale, eps=0.1**n) for n, scale in enumerate(scales)]
    yield "plugin: three instance norms", network(three, x.shape), [x], wanted
    net = network(lambda x: [ops.resize_nearest_plugin(x, n) for n in (2, 3, 4)], x.shape)
    yield "plugin: three resizes", net, [x], [F.interpolate(x, scale_factor=n) for n in (2, 3, 4)]
    corners, scores = torch.rand(2, 50, 2) * 50, torch.rand(2, 50, 3)
    boxes = torch.cat([corners, corners + 30], 2)
    net = network(lambda x, y: ops.efficient_nms(x, y, 0.4, 0.5, 100), boxes.shape, scores.shape)
    yield "plugin: EfficientNMS", net, [boxes, scores], net.evaluate(boxes, scores)
    net = network(lambda x, y: ops.nms(x, y[..., 0], 0.4).counts, boxes.shape, scores.shape)
    yield "NMS with no plugin", net, [boxes, scores], net.evaluate(boxes, scores)


def fp32_scopes():
    """TensorRT 8 is only told which layers must stay out of FP16. Here that would overflow."""

    def lengths(x):
        x = ops.conv2d(x, np.ones((8, 8, 1, 1)))
        with scope(precision="fp32"):
            large = ops.topk(x.flatten(1), 64).values * 1000
            return ops.sqrt((large[:, :, None] * large[:, None]).amax(1)) / 1000

    x = torch.rand(2, 8, 16, 16)
    net = network(lengths, x.shape)
    yield "an FP32 scope", net, [x], net.evaluate(x), None, "fp16", 1e-2
    corners, scores = torch.rand(2, 50, 2) * 1500, torch.rand(2, 50)
    boxes = torch.cat([corners, corners + 900], 2)
    net = network(lambda x, y: ops.nms(x, y, 0.4).counts, boxes.shape, scores.shape)
    yield "NMS of large boxes", net, [boxes, scores], net.evaluate(boxes, scores), None, "fp16"

    def best_classes(boxes, logits):
        logits = ops.relu(logits)
        with scope(precision="fp32"):
            scores, rows = ops.topk(logits.softmax(2)[..., 1:].transpose(1, 2), 50)
            scores, boxes = scores.flatten(1), pick(boxes, rows.flatten(1))
            return pick(scores, ops.nms(boxes, scores, 0.4, max_count=50).indices)

    corners, logits = (torch.arange(50.0) * 20)[:, None].expand(2, 50, 2), torch.randn(2, 50, 5)
    apart = torch.cat([corners, corners + 10], 2)
    best = logits.relu().softmax(2)[..., 1:].amax(2).sort(descending=True).values
    net = network(best_classes, apart.shape, logits.shape)
    yield "a permute before NMS", net, [apart, logits], best, None, "fp16", 1e-2


def default_batches():
    """The usual batch is 1, and the inputs have more."""

    def one_to_four(net, *inputs):
        ranges = (Range(*((n, *x.shape[1:]) for n in (1, 1, 4))) for x in inputs)
        return dict(zip(net.inputs, ranges, strict=True))

    x, y = torch.randn(2, 1, 1024), torch.randn(2, 1024, 1024)
    net = network(lambda x, y: ops.layer_norm(x @ y, 1024), ("n", 1, 1024), ("n", 1024, 1024))
    yield "quick: a product", net, [x, y], F.layer_norm(x @ y, [1024]), one_to_four(net, x, y)
    corners, scores = torch.rand(2, 3000, 2) * 200, torch.rand(2, 3000)
    boxes = torch.cat([corners, corners + 30], 2)
    kept = torch.stack([nms(*image, 0.4)[:100] for image in zip(boxes, scores, strict=True)])
    options = {"max_count": 100, "candidates": 3072}
    net = network(lambda x, y: ops.nms(x, y, 0.4, **options).indices, ("n", 3000, 4), ("n", 3000))
    for name in ("quick: NMS of a batch", "NMS of a batch"):
        yield name, net, [boxes, scores], kept, one_to_four(net, boxes, scores)


def norms():
    x, weight, bias = torch.randn(2, 8, 9, 10, 11) * 3 + 200, torch.rand(8), torch.rand(8)

    def both(library, x):
        return [
            library.instance_norm(x, weight=weight, bias=bias),
            library.group_norm(x, 2, weight, bias),
        ]

    net = network(lambda x: both(ops, x), ("n", 8, "d", "h", "w"))
    wide = {"x": Range((1, 8, 2, 2, 2), (1, 8, 128, 128, 128), (4, 8, 128, 128, 128))}
    yield "quick: norms of a volume", net, [x], both(F, x), wide, "fp16", 1e-4


def towers():
    """As in the head of FCOS. TensorRT 8.6 fuses all ten norms, and gives them only FP16 input."""
    x, filters = torch.randn(2, 256, 16, 24), torch.randn(2, 256, 256, 3, 3) / 48
    weight, bias = torch.rand(2, 256)

    def beyond_fp16(library, x):
        with scope(precision="fp32"):
            return library.group_norm(x * 1e6, 32, weight, bias)

    def ten(library, x, norm):
        maps = (library.conv2d(x[:, :, n:, n:], filters[0], padding=1) for n in range(10))
        return [library.conv2d(library.relu(norm(library, y)), filters[1], padding=1) for y in maps]

    kinds = {
        "group norms": lambda library, x: library.group_norm(x, 32, weight, bias),
        "group norms of large values": beyond_fp16,
        "instance norms": lambda library, x: library.instance_norm(x, weight=weight, bias=bias),
        "layer norms": lambda library, x: library.layer_norm(
            x.permute(0, 2, 3, 1), [256], weight, bias
        ).permute(0, 3, 1, 2),
    }
    for name, norm in kinds.items():
        net = network(functools.partial(ten, ops, norm=norm), x.shape)
        yield f"quick: ten {name}", net, [x], ten(F, x, norm), None, "fp16", 1e-2


def whole_models():
    net, photo = models.unet(ROOT / "weights/textures.safetensors"), ROOT / "weights/textures.png"
    x = read_image(photo)[None, None, ..., 0] / np.float32(255)
    wide = {"image": Range((1, 1, 8, 8), x.shape, (1, 1, 512, 512))}
    yield "model: UNet", net, [x[..., :87, :65]], net.evaluate(x[..., :87, :65]), wide, "fp16", 1e-2
    mask = net.evaluate(x).argmax(1).astype(np.uint8)
    framed = for_frames(quantize(net, photo))
    yield "model: INT8 UNet", framed, [read_image(photo)[None]], mask, None, "fp16", 0.01
    model, x = FAMILIES["ResNet-18 FPN p6 from p5"].model(), torch.rand(1, 3, 64, 64)
    yield "model: FPN", models.fpn(model), [x], expected(model, x), None, "fp16", 1e-2


def masks(folder):
    """For an engine of up to 96×96, which takes the second frame in tiles."""
    net, photo = models.unet(ROOT / "weights/textures.safetensors"), ROOT / "weights/textures.png"
    for name, (height, width) in {"small": (88, 72), "tiled": (200, 168)}.items():
        frame = read_image(photo)[:height, :width]
        x = frame[None, None, ..., 0] / np.float32(255)
        logits = run_tiled(net.evaluate, x, (min(height, 96), min(width, 96)))
        np.savez(folder / f"textures-{name}", frame=frame, mask=logits[0].argmax(0))


def main(folder):
    torch.manual_seed(0)
    (named := folder / "named").mkdir(parents=True)
    masks(named)
    if checkpoints := os.environ.get("TRTDSL_CHECKPOINTS"):
        yolo = models.yolo(Path(checkpoints, "yolov5n-coco.pt"))
        for_frames(yolo, size=(640, 480), nms_plugin=True).save(named / "yolo-plugin.safetensors")
        for_frames(quantize(yolo, bus_photo().parent), size=(640, 480)).save(
            named / "yolo-int8.safetensors"
        )
        np.save(named / "bus.npy", read_image(bus_photo()))
        yolo.save(named / "yolo.safetensors")
        found = Predictor(yolo, reference=True, size=(640, 480))(bus_photo())
        np.save(named / "bus-boxes.npy", sorted(item.box for item in found))
    kinds = whole_models, plugins, fp32_scopes, operators, default_batches, norms, towers
    for case in (case for kind in kinds for case in kind()):
        write(folder, *case)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
