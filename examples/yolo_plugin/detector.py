"""A YOLOv5 whose maps are decoded by the plugin in this folder.

trtdsl build examples/yolo_plugin/detector.py:detector --weights yolov5n.pt \\
    --plugin-library build/libyolo_layer.so
"""

import numpy as np

import trtdsl
from trtdsl import Network, Tensor, Weights, ops


def yolo_layer(x: Tensor, anchors: np.ndarray, stride: int) -> Tensor:
    """A row for each anchor and cell. `anchors` has the width and height of each, in pixels."""

    def plain(x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        y = x.reshape(batch, len(anchors), channels // len(anchors), -1).transpose(2, 3).sigmoid()
        cells = ops.arange(height * width)
        corners = ops.stack([cells % width, cells // width], dim=1)
        centres = (2 * y[..., :2] - 0.5 + corners) * stride
        sizes = 4 * y[..., 2:4] * y[..., 2:4] * anchors[:, None]
        return ops.cat([centres, sizes, y[..., 4:]], dim=3).flatten(1, 2)

    with trtdsl.scope(f"yolo{stride}", precision="fp32"):
        return ops.plugin(
            "YoloLayer", x, fields={"stride": stride, "anchors": anchors}, plain=plain
        )


def detector(w: Weights) -> Network:
    maps, net = trtdsl.models.yolo(w, part="head"), Network()
    net.metadata = trtdsl.models.yolo(w).metadata
    step = net.metadata["stride"]
    (anchors,) = (w[name].astype(np.float32) for name in w if name.endswith(".anchors"))
    rows = []
    for level, x in enumerate(
        maps(net.input("image", ("n", 3, f"{step}*h", f"{step}*w"))).values()
    ):
        rows.append(yolo_layer(x, anchors[level] * (stride := 8 << level), stride))
    with trtdsl.scope(precision="fp32"):
        net.output("predictions", ops.cat(rows, dim=1))
    return net
