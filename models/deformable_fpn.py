"""An FPN neck (Lin et al., 2017) that smooths each level with DCNv2 (Zhu et al., 2019)."""

from trtdsl import Network, Tensor, Weights, layers, ops


def deformable(x: Tensor, w: Weights) -> Tensor:
    """One convolution tells where each of the other's nine taps reads, and how much it counts."""
    offset, mask = layers.conv(x, w / "offset", padding=1).split([18, 9], 1)
    weight, bias = w["conv.weight"], w["conv.bias"]
    return ops.deform_conv2d(x, offset, weight, bias, padding=1, mask=mask.sigmoid())


def deformable_fpn(w: Weights) -> Network:
    net, levels = Network(), []
    for level, name in enumerate((w / "lateral").children(), 3):
        lateral = w / "lateral" / name
        shape = ("n", lateral["weight"].shape[1], f"h{level}", f"w{level}")
        levels.append(layers.conv(net.input(f"c{level}", shape), lateral))
    for index in reversed(range(len(levels) - 1)):
        levels[index] += ops.interpolate(levels[index + 1], size=levels[index].shape[2:])
    for index, x in enumerate(levels):
        net.output(f"p{index + 3}", deformable(x, w / "smooth" / index))
    return net
