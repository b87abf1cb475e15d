"""PyTorch versions of the architectures in models/."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from weights.classic_unet import named


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()

        def block(widths, last):
            convs = [nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(widths)]
            return nn.Sequential(*(layer for conv in convs for layer in (conv, nn.ReLU())), *last)

        def up(width):
            return [nn.ConvTranspose2d(width, width, 3, 2, 1, 1)]

        self._block1 = block([3, 48, 48], [nn.MaxPool2d(2)])
        self._block2 = block([48, 48], [nn.MaxPool2d(2)])
        self._block3 = block([48, 48], up(48))
        self._block4 = block([96, 96, 96], up(96))
        self._block5 = block([144, 96, 96], up(96))
        self._block6 = block([99, 64, 32], [nn.Conv2d(32, 3, 3, padding=1), nn.LeakyReLU(0.1)])

    def forward(self, image):
        pools = [self._block1(image)]
        while len(pools) < 5:
            pools.append(self._block2(pools[-1]))
        x = self._block4(torch.cat([self._block3(pools[4]), pools[3]], 1))
        for skip in pools[2::-1]:
            x = self._block5(torch.cat([x, skip], 1))
        return self._block6(torch.cat([x, image], 1))


def conv_norm(inputs, outputs, kernel):
    conv = nn.Conv2d(inputs, outputs, kernel, padding="same", bias=False)
    return named(conv=conv, norm=nn.BatchNorm2d(outputs))


class AttentionUNet(nn.Module):
    def __init__(self, widths=(8, 16, 32)):
        super().__init__()

        def block(a, b):
            return nn.Sequential(conv_norm(a, b, 3), nn.ReLU(), conv_norm(b, b, 3), nn.ReLU())

        def gate(coarse, fine):
            sizes = {"skip": (fine, 8), "guide": (coarse, 8), "score": (8, 1)}
            return nn.ModuleDict({name: conv_norm(*pair, 1) for name, pair in sizes.items()})

        self.stem, self.head = block(3, widths[0]), nn.Conv2d(widths[0], 2, 1)
        self.down = nn.ModuleList(block(a, b) for a, b in pairwise(widths))
        self.gate = nn.ModuleList(gate(a, b) for a, b in pairwise(widths[::-1]))
        self.up = nn.ModuleList(block(a + b, b) for a, b in pairwise(widths[::-1]))

    def forward(self, x):
        skips = [self.stem(x)]
        for down in self.down:
            skips.append(down(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for gate, up in zip(self.gate, self.up, strict=True):
            skip = skips.pop()
            x = F.interpolate(x, skip.shape[2:], mode="bilinear")
            score = gate.score(F.relu(gate.skip(skip) + gate.guide(x))).sigmoid()
            x = up(torch.cat([skip * score, x], 1))
        return self.head(x)


class Fuse(nn.Module):
    def __init__(self, count, width):
        super().__init__()
        self.shares = nn.Parameter(torch.rand(count) + 0.2)
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.pointwise, self.norm = nn.Conv2d(width, width, 1), nn.BatchNorm2d(width)

    def forward(self, *xs):
        x = (torch.stack(xs, -1) * self.shares.relu()).sum(-1) / (self.shares.relu().sum() + 1e-4)
        return self.norm(self.pointwise(self.depthwise(F.silu(x))))


class BiFPN(nn.Module):
    def __init__(self, channels=(8, 12, 20), width=16):
        super().__init__()

        def fuses(*counts):
            return nn.ModuleList(Fuse(count, width) for count in counts)

        self.lateral = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)
        self.repeats = nn.ModuleList(
            named(top_down=fuses(2, 2), bottom_up=fuses(3, 2)) for _ in range(2)
        )

    def forward(self, c3, c4, c5):
        p3, p4, p5 = (conv(x) for conv, x in zip(self.lateral, (c3, c4, c5), strict=True))
        for repeat in self.repeats:
            middle = repeat.top_down[0](p4, F.interpolate(p5, p4.shape[2:]))
            p3 = repeat.top_down[1](p3, F.interpolate(middle, p3.shape[2:]))
            p4 = repeat.bottom_up[0](p4, middle, F.max_pool2d(p3, 3, 2, 1))
            p5 = repeat.bottom_up[1](p5, F.max_pool2d(p4, 3, 2, 1))
        return p3, p4, p5


class SegNet(nn.Module):
    def __init__(self):
        super().__init__()

        def stage(*widths):
            blocks = [
                (nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b)) for a, b in pairwise(widths)
            ]
            return nn.Sequential(*(nn.Sequential(*block, nn.ReLU()) for block in blocks))

        self.encoder = nn.ModuleList([stage(3, 8, 8), stage(8, 16, 16), stage(16, 24, 24, 24)])
        self.decoder = nn.ModuleList([stage(24, 24, 24, 16), stage(16, 16, 8), stage(8, 8)])
        self.head = nn.Conv2d(8, 4, 3, padding=1)

    def forward(self, x):
        pools = []
        for stage in self.encoder:
            size = x.shape[2:]
            x, indices = F.max_pool2d(stage(x), 2, return_indices=True)
            pools.append((indices, size))
        for stage, (indices, size) in zip(self.decoder, pools[::-1], strict=True):
            x = stage(F.max_unpool2d(x, indices, 2, output_size=size))
        return self.head(x)


class DeformableFPN(nn.Module):
    def __init__(self):
        super().__init__()
        from torchvision.ops import DeformConv2d

        def block():
            parts = {
                "offset": nn.Conv2d(16, 27, 3, padding=1),
                "conv": DeformConv2d(16, 16, 3, 1, 1),
            }
            return nn.ModuleDict(parts)

        self.lateral = nn.ModuleList(nn.Conv2d(width, 16, 1) for width in (8, 12, 20))
        self.smooth = nn.ModuleList(block() for _ in range(3))

    def forward(self, c3, c4, c5):
        results, above = [], None
        for x, lateral, smooth in zip(
            (c5, c4, c3), self.lateral[::-1], self.smooth[::-1], strict=True
        ):
            x = lateral(x)
            x = above = x if above is None else x + F.interpolate(above, x.shape[2:])
            steer = smooth["offset"](x)
            results.insert(0, smooth["conv"](x, steer[:, :18], steer[:, 18:].sigmoid()))
        return results
