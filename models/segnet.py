"""SegNet (Badrinarayanan et al., 2017): the decoder puts values back where pooling found them."""

from trtdsl import Network, Tensor, Weights, layers, ops


def stage(x: Tensor, w: Weights) -> Tensor:
    for name in w.children():
        x = ops.relu(layers.batch_norm(layers.conv(x, w / name / 0, padding=1), w / name / 1))
    return x


def segnet(w: Weights) -> Network:
    net, pools = Network(), []
    x = net.input("image", ("n", w["encoder.0.0.0.weight"].shape[1], "h", "w"))
    for name in (w / "encoder").children():
        x = stage(x, w / "encoder" / name)
        size = x.shape[2:]
        x, indices = ops.max_pool2d(x, 2, return_indices=True)
        pools.append((indices, size))
    for name in (w / "decoder").children():
        indices, size = pools.pop()
        x = stage(ops.max_unpool2d(x, indices, 2, output_size=size), w / "decoder" / name)
    net.output("logits", layers.conv(x, w / "head", padding=1))
    return net
