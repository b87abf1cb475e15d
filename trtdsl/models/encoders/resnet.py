"""ResNet and ResNeXt (He et al., 2016; Xie et al., 2017), from torchvision or timm."""

from trtdsl import ops
from trtdsl.graph.scope import scope
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.models.encoders.features import Features
from trtdsl.weights import Weights


def resnet(x: Tensor, w: Weights, eps: float | None) -> Features:
    if "conv1.weight" in w:
        x = saved.conv(x, w / "conv1", stride=2)
    else:  # the three small convolutions of timm's "d" models
        for at, stride in ((0, 2), (3, 1)):
            x = saved.norm(saved.conv(x, w / "conv1" / at, stride), w / "conv1" / (at + 1), eps)
            x = saved.activation(x, w / "conv1" / (at + 2))
        x = saved.conv(x, w / "conv1.6")
    stem = relu(saved.norm(x, w / "bn1", eps), w, 1)
    x = saved.max_pool(stem, w / "maxpool", 3, 2, padding=1)
    stages: dict[str, Tensor] = {}
    for name in [name for name in ("layer1", "layer2", "layer3", "layer4") if name in w.children()]:
        for index in reading.numbered(w / name):
            x = block(x, w / name / index, 2 if index == "0" and stages else 1, eps)
        stages[name] = x
    saved.ignore(w / "fc", w / "avgpool", w / "global_pool")
    return Features(stages, [stem, *stages.values()])


def block(x: Tensor, w: Weights, stride: int, eps: float | None) -> Tensor:
    """A basic block of two convolutions, or a bottleneck of three. The first 3×3 one strides."""
    count, y = (3 if "conv3.weight" in w else 2), x
    for n in range(1, count + 1):
        is_main = n == count - 1
        y = saved.conv(y, w / f"conv{n}", stride if is_main else 1, grouped=is_main)
        y = saved.norm(y, w / f"bn{n}", eps)
        y = relu(y, w, n) if n < count else y
    if "downsample.0.weight" in w:
        x = saved.norm(saved.conv(x, w / "downsample.0", stride), w / "downsample.1", eps)
    elif "downsample.1.weight" in w:
        saved.ignore(w / "downsample.0")
        x = ops.avg_pool2d(x, 2, 2, ceil_mode=True, count_include_pad=False) if stride > 1 else x
        x = saved.norm(saved.conv(x, w / "downsample.1"), w / "downsample.2", eps)
    with scope(w.prefix):
        total = x + y
    return relu(total, w, count)


def relu(x: Tensor, w: Weights, number: int) -> Tensor:
    """timm numbers its activations. torchvision uses one throughout."""
    return saved.activation(x, w / (f"act{number}" if "act1" in w.children() else "relu"))
