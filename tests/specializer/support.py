import psutil
import torch

from tests.support.checks import network
from trtdsl import Range, ops

RANGE = Range((1, 3, 8, 8), (1, 3, 16, 16), (2, 3, 64, 64))
A, B, C = (1, 3, 16, 16), (2, 3, 24, 40), (1, 3, 33, 17)


def small(seed=0):
    """A network, and the same in PyTorch."""
    torch.manual_seed(seed)
    layers = torch.nn.Conv2d(3, 16, 3, padding=1), torch.nn.Conv2d(16, 4, 3, padding=1)

    def forward(x):
        x = ops.relu(ops.conv2d(x, layers[0].weight, layers[0].bias, padding=1))
        return ops.conv2d(x, layers[1].weight, layers[1].bias, padding=1)

    module = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1]).requires_grad_(False)
    return network(forward, ("n", 3, "h", "w")), module


def states(engine):
    return {each.shapes[0]: each.state for each in engine.programs[1:]}


def builders(parent=None):
    """The processes that are building plans."""
    return list(filter(_is_building, psutil.Process(parent).children()))


def _is_building(process):
    try:
        return process.status() != "zombie" and "specializer" in " ".join(process.cmdline())
    except psutil.NoSuchProcess:  # it has ended since it was listed
        return False
