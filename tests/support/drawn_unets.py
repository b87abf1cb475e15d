"""A UNet drawn at random: its architecture, its habits, its names and the order of its keys."""

import itertools
import random
import string

import torch
import torch.nn.functional as F
from torch import nn

from tests.support.randomise import randomise

ACTIVATIONS = [nn.ReLU, nn.ReLU, nn.LeakyReLU, lambda: nn.LeakyReLU(0.2), nn.SiLU, nn.GELU, nn.ELU]


class Block(nn.Module):
    def __init__(self, net, a, b, stride=1):
        super().__init__()
        self.net, self.count = [net], net.convs
        for n in range(self.count):
            setattr(self, f"conv{n}", net.conv(b if n else a, b, net.kernel, 1 if n else stride))
            setattr(self, f"norm{n}", net.norm(b))
        self.act, self.drop = net.act(), nn.Dropout(0.2)
        is_needed = net.is_residual and (a != b or stride != 1)
        self.side = net.conv(a, b, 1, stride) if is_needed else nn.Identity()

    def forward(self, x):
        y, is_residual = x, self.net[0].is_residual
        for n in range(self.count):
            y = getattr(self, f"norm{n}")(getattr(self, f"conv{n}")(y))
            y = y if is_residual and n == self.count - 1 else self.drop(self.act(y))
        return self.act(y + self.side(x)) if is_residual else y


class Gate(nn.Module):
    def __init__(self, net, signal, skip):
        super().__init__()
        self.signal, self.skip = net.conv(signal, 5, 1), net.conv(skip, 5, 1)
        self.score = net.conv(5, 1, 1)

    def forward(self, signal, skip):
        return skip * self.score(F.relu(self.signal(signal) + self.skip(skip))).sigmoid()


class Drawn(nn.Module):
    def __init__(self, draw):
        super().__init__()
        pick = draw.choice
        self.rank, depth = pick([1, 2, 2, 2, 3]), pick([1, 2, 2, 3, 3, 4])
        self.depth = min(depth, 2) if self.rank == 3 else depth
        self.convs, self.kernel = pick([1, 2, 2, 2, 3]), pick([3, 3, 3, 5])
        self.norm_kind, self.act = (
            pick(["batch", "batch", "group", "instance", "bare", None]),
            pick(ACTIVATIONS),
        )
        self.has_bias, self.is_residual = pick([True, False]), pick([False, False, True])
        self.padding_mode = pick(["zeros", "zeros", "zeros", "reflect", "replicate"])
        self.down_kind = pick(["max", "max", "avg", "stride", "conv"])
        self.up_kind = pick(["transposed", "transposed", "resize", "resize_conv"])
        self.join = pick(["skip_first", "up_first"] + ["add"] * (self.up_kind != "resize"))
        self.resize = pick([(False, None), (True, False), (True, True)])
        self.fit = pick([None, "pad", "resize"])
        self.final = pick([None, None, "sigmoid", "softmax", "tanh"])
        is_gated, has_heads = pick([False] * 4 + [True]), pick([False] * 4 + [True])
        growth = pick([lambda n: 8 * 2**n, lambda n: 8 * 2**n, lambda n: 8 + 4 * n, lambda n: 12])
        widths = [growth(n) for n in range(self.depth + 1)]
        self.has_one_width = len(set(widths)) == 1
        self.channels, classes = (
            pick([1, 3]),
            pick([2, 3, 7] if self.final == "softmax" else [1, 2, 7]),
        )

        self.first = Block(self, self.channels, widths[0])
        lists = {
            name: nn.ModuleList()
            for name in ("downs", "encoders", "ups", "gates", "decoders", "heads")
        }
        for a, b in itertools.pairwise(widths):
            lists["downs"] += [self.conv(a, a, 3, 2)] if self.down_kind == "conv" else []
            lists["encoders"].append(Block(self, a, b, 2 if self.down_kind == "stride" else 1))
        for a, b in zip(widths[:0:-1], widths[-2::-1], strict=True):
            transposed = getattr(nn, f"ConvTranspose{self.rank}d")(a, b, 2, 2, bias=self.has_bias)
            own = {"transposed": [transposed], "resize_conv": [self.conv(a, b, 3)], "resize": []}
            lists["ups"] += own[self.up_kind]
            width = a if self.up_kind == "resize" else b
            lists["gates"] += [Gate(self, width, b)] * is_gated
            lists["decoders"].append(Block(self, b if self.join == "add" else width + b, b))
        lists["heads"] += [self.conv(n, classes, 1) for n in widths[-2:0:-1]] * has_heads
        for name, modules in lists.items():
            setattr(self, name, modules)
        self.last = self.conv(widths[0], classes, 1)

    def conv(self, a, b, kernel, stride=1):
        options = {"bias": self.has_bias, "padding_mode": self.padding_mode}
        return getattr(nn, f"Conv{self.rank}d")(a, b, kernel, stride, kernel // 2, **options)

    def norm(self, width):
        instance = getattr(nn, f"InstanceNorm{self.rank}d")
        return {
            "batch": getattr(nn, f"BatchNorm{self.rank}d")(width),
            "group": nn.GroupNorm(4, width),
            "instance": instance(width, affine=True),
            "bare": instance(width),
            None: nn.Identity(),
        }[self.norm_kind]

    def resized(self, x, **size):
        mode = ("linear", "bilinear", "trilinear")[self.rank - 1] if self.resize[0] else "nearest"
        return F.interpolate(x, **size, mode=mode, align_corners=self.resize[1])

    def forward(self, x):
        skips = [self.first(x)]
        for n, encoder in enumerate(self.encoders):
            x = self.downs[n](skips[-1]) if self.downs else skips[-1]
            if self.down_kind in ("max", "avg"):
                x = getattr(F, f"{self.down_kind}_pool{self.rank}d")(x, 2)
            skips.append(encoder(x))
        x = skips.pop()
        for n, decoder in enumerate(self.decoders):
            skip = skips.pop()
            if self.up_kind != "transposed":
                size = {"size": skip.shape[2:]} if self.fit == "resize" else {"scale_factor": 2}
                x = self.resized(x, **size)
            x = self.ups[n](x) if self.ups else x
            if x.shape[2:] != skip.shape[2:] and self.fit == "resize":
                x = self.resized(x, size=skip.shape[2:])
            lacks = [a - b for a, b in zip(skip.shape[:1:-1], x.shape[:1:-1], strict=True)]
            x = F.pad(x, [n for lack in lacks for n in (lack // 2, lack - lack // 2)])
            skip = self.gates[n](x, skip) if self.gates else skip
            pair = [skip, x] if self.join == "skip_first" else [x, skip]
            x = decoder(skip + x if self.join == "add" else torch.cat(pair, 1))
        x = self.last(x)
        return x.softmax(1) if self.final == "softmax" else getattr(x, self.final or "clone")()

    def input(self, extra=0):
        unit = 2**self.depth
        sides = [[12], [4, 5], [3, 3, 4]][self.rank - 1]
        sides = [unit * (side + extra) + (self.fit is not None) * (3 + extra) for side in sides]
        return torch.rand(1, self.channels, *sides)


def renamed(state, draw):
    """Each attribute gets a made-up name. Numbers stay, as a list's own order is all it has."""
    words = {}

    def rename(part):
        stem = part.rstrip(string.digits)
        new = "".join(draw.choices(string.ascii_lowercase, k=5)) if stem else ""
        return words.setdefault(stem, new) + part[len(stem) :]

    paths = {key: key.split(".") for key in state}
    return {".".join([*map(rename, paths[k][:-1]), paths[k][-1]]): v for k, v in state.items()}


def reordered(state, draw):
    """Sorted, as safetensors has them, or with the model's parts declared in another order."""
    parts = list(dict.fromkeys(key.split(".")[0] for key in state))
    draw.shuffle(parts)
    order = draw.choice([None, lambda key: parts.index(key.split(".")[0])])
    return {key: state[key] for key in sorted(state, key=order)}


def drawn_unet(seed):
    """The model, and its state dict under other names and in another order."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    model = Drawn(draw)
    randomise(model, torch.cat([model.input(), model.input()]), seed=seed)
    return model, reordered(renamed(model.state_dict(), draw), draw)
