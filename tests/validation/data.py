"""Small models whose answers are known, and data sets for them."""

import json

import numpy as np
from PIL import Image

import trtdsl

NAMES = ["red", "green", "blue"]
SIDE, CELL = 32, 8


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_bytes(content.encode())
    else:
        (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)
    return path


def painted(labels):
    return (np.eye(3) * 255).astype(np.uint8)[labels]


def _network(function, **metadata):
    net = trtdsl.Network()
    sizes = (SIDE, SIDE) if "head" in metadata else ("h", "w")
    net.output("logits", function(net.input("x", (1, 3, *sizes))))
    net.metadata = metadata
    return net


def segmenter(gains=(1, 1, 1), names=NAMES):
    """A pixel's class is its brightest colour."""
    weights = np.reshape(gains, (3, 1, 1)).astype("float32")
    return _network(lambda x: trtdsl.ops.softmax(x * weights, 1), task="semantic", names=names)


def binary_segmenter():
    return _network(lambda x: x[:, :1] - 0.5, task="semantic")


def classifier(names=NAMES):
    return _network(lambda x: x.mean((2, 3)), task="classify", names=names)


def detector(names=NAMES, shift=0):
    """Each cell of 8x8 pixels is a box, and its colours are its scores."""
    y, x = (np.indices((SIDE // CELL,) * 2).reshape(2, -1) + 0.5) * CELL
    boxes = np.array([[x + shift, y, x * 0 + CELL, x * 0 + CELL]], np.float32)

    def predictions(image):
        scores = image.reshape(1, 3, 4, CELL, 4, CELL).mean((3, 5)).flatten(2)
        return trtdsl.ops.cat([trtdsl.ops.constant(boxes), scores], 1)

    return _network(predictions, task="detect", head="cells", classes=3, names=names)


def scene(*cells):
    """Each of `cells` is a class, a column and a row."""
    image = np.zeros((SIDE, SIDE, 3), np.uint8)
    for label, column, row in cells:
        image[row * CELL :, column * CELL :][:CELL, :CELL, label] = 230
    return image


def line(label, column, row):
    return f"{label} {(column + 0.5) / 4} {(row + 0.5) / 4} 0.25 0.25\n"


def yolo_set(root, head="val: images/val\n", names=NAMES):
    """Two images, which `detector` gets right."""
    for name, cell in (("a", (0, 1, 2)), ("b", (2, 3, 0))):
        save(root / f"images/val/{name}.png", scene(cell))
        save(root / f"labels/val/{name}.txt", line(*cell))
    return save(root / "data.yaml", f"{head}names: {json.dumps(names)}\n")


def figures(model, data, **options):
    """Of the source model, on any machine."""
    return trtdsl.validate(model, data, precisions=(), **options).rows["source"].overall
