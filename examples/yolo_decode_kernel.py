"""YOLOv5's decoding as a CUDA kernel, where other tools need a plugin library.

python -m examples.yolo_decode_kernel save decode.trtdsl
python -m examples.yolo_decode_kernel run decode.trtdsl

The second command has only the file: the kernel is in it, and NVRTC compiles it for the GPU.
"""

import sys

import numpy as np

import trtdsl
from trtdsl import Tensor, ops

ANCHORS = np.float32([(10, 13), (16, 30), (33, 23)])

SOURCE = """
__global__ void decode(const float* maps, const float* anchors, float* rows,
                       int count, int columns, int height, int width, float stride) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= count) return;
  int column = at % columns, cell = at / columns % (height * width);
  int anchor = at / columns / (height * width);  // counted through the batch
  float value = 1 / (1 + expf(-maps[(anchor * columns + column) * height * width + cell]));
  if (column < 2)
    value = (2 * value - 0.5f + (column ? cell / width : cell % width)) * stride;
  else if (column < 4)
    value = 4 * value * value * anchors[anchor % 3 * 2 + column - 2];
  rows[at] = value;
}
"""


def decode(maps: Tensor, stride: float) -> Tensor:
    """From (n, 3 * (5 + classes), h, w) to a row for each box: x, y, width, height and scores."""
    n, channels, height, width = maps.shape
    columns = channels // 3

    def plain(maps: Tensor, anchors: Tensor) -> Tensor:
        p = maps.reshape(n, 3, columns, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        x = (2 * p[..., 0] - 0.5 + ops.arange(width)) * stride
        y = (2 * p[..., 1] - 0.5 + ops.arange(height)[:, None]) * stride
        size = 4 * p[..., 2:4] * p[..., 2:4] * anchors[:, None, None]
        return ops.cat([ops.stack([x, y], -1), size, p[..., 4:]], -1).flatten(1, 3)

    scalars = n * channels * height * width, columns, height, width, float(stride)
    return ops.kernel(SOURCE, maps, ops.constant(ANCHORS), plain=plain, scalars=scalars)


def detector() -> trtdsl.Network:
    """One convolution with random weights stands for the backbone."""
    net, weight = trtdsl.Network(), np.random.default_rng(0).normal(0, 0.1, (21, 3, 8, 8))
    maps = ops.conv2d(net.input("image", ("n", 3, "8*h", "8*w")), weight, stride=8)
    net.output("predictions", decode(maps, 8))
    return net


def main(command: str, path: str) -> None:
    if command == "save":
        detector().build_engine().save(path)  # which checks the kernel against `plain`
    else:
        print(trtdsl.load_engine(path)(np.ones((1, 3, 64, 96), np.float32))[0, -1].tolist())


if __name__ == "__main__":
    main(*sys.argv[1:])
