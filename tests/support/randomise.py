"""Random models in which every layer still matters to the output."""

import re

import torch
from torch import nn

_BATCH_NORM = nn.modules.batchnorm._BatchNorm


@torch.no_grad()
def randomise(model, *inputs, seed=0):
    """Give `model` random weights, and BatchNorm statistics near those that `inputs` produce.

    Exact statistics would make a deep random network chaotic, which no trained one is.
    """
    torch.manual_seed(seed)
    for module in model.modules():
        weight, bias = getattr(module, "weight", None), getattr(module, "bias", None)
        is_norm = _has_statistics(module)
        if weight is not None and (is_norm or weight.requires_grad):
            if weight.ndim > 1:
                is_transposed = getattr(module, "transposed", False)
                weight.normal_(
                    0, (2 / (len(weight) if is_transposed else weight[0].numel())) ** 0.5
                )
            else:
                weight.uniform_(*(0.1, 0.4) if isinstance(module, nn.PReLU) else (0.6, 1.2))
        if isinstance(bias, torch.Tensor):
            bias.normal_(0.1, 0.7 if is_norm else 0.2)

    for name, module in model.named_modules():  # in trained networks, residual branches are small
        if re.search(r"layer\d\.\d+\.bn[23]$|_blocks\.\d+\._bn2$|\.m\.\d+\.cv2\.bn$", name):
            module.weight *= 0.4

    def calibrate(norm, arguments):
        x = arguments[0].transpose(0, 1).flatten(1)
        spread = x.square().mean(1) / 2 + x.square().mean() / 2
        norm.running_mean.copy_(0.2 * spread.sqrt() * torch.randn(len(x)))
        norm.running_var.copy_(spread * (0.7 + 0.6 * torch.rand(len(x))))

    norms = [module for module in model.modules() if _has_statistics(module)]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    model.eval()(*inputs)
    for hook in hooks:
        hook.remove()
    return model


def _has_statistics(module):
    return isinstance(module, _BATCH_NORM) or type(module).__name__.endswith("FrozenBatchNorm2d")
