"""UNets as people write them for themselves: each with its own names, order and habits."""

import itertools
import warnings
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

from tests.support.randomise import randomise


def twice(a, b, norm=nn.BatchNorm2d, act=nn.ReLU, conv=nn.Conv2d, kernel=3, **options):
    options.setdefault("padding", kernel // 2)
    steps = []
    for inputs in (a, b):
        steps += [conv(inputs, b, kernel, **options), *([norm(b)] if norm else []), act()]
    return nn.Sequential(*steps)


class Flat(nn.Module):
    """Every layer is an attribute, and there are no norms."""

    def __init__(self):
        super().__init__()
        for name, a, b in [("e1", 3, 8), ("e2", 8, 16), ("e3", 16, 32)]:
            setattr(self, f"{name}1", nn.Conv2d(a, b, 3, padding=1))
            setattr(self, f"{name}2", nn.Conv2d(b, b, 3, padding=1))
        for number, a in [(1, 32), (2, 16)]:
            setattr(self, f"upconv{number}", nn.ConvTranspose2d(a, a // 2, 2, 2))
            setattr(self, f"d{number}1", nn.Conv2d(a, a // 2, 3, padding=1))
            setattr(self, f"d{number}2", nn.Conv2d(a // 2, a // 2, 3, padding=1))
        self.outconv = nn.Conv2d(8, 4, 1)

    def forward(self, x):
        a = F.relu(self.e12(F.relu(self.e11(x))))
        b = F.relu(self.e22(F.relu(self.e21(F.max_pool2d(a, 2)))))
        x = F.relu(self.e32(F.relu(self.e31(F.max_pool2d(b, 2)))))
        x = F.relu(self.d12(F.relu(self.d11(torch.cat([self.upconv1(x), b], 1)))))
        x = F.relu(self.d22(F.relu(self.d21(torch.cat([self.upconv2(x), a], 1)))))
        return self.outconv(x)


class NormsLast(nn.Module):
    """All the convolutions are declared, and then all the norms."""

    def __init__(self):
        super().__init__()
        sizes = [(1, 8), (8, 8), (8, 16), (16, 16), (16, 32), (48, 16), (16, 16), (24, 8), (8, 8)]
        for number, (a, b) in enumerate(sizes, 1):
            setattr(self, f"conv{number}", nn.Conv2d(a, b, 3, padding=1, bias=False))
        self.conv10 = nn.Conv2d(8, 2, 3, padding=1)
        for number, (_, b) in enumerate(sizes, 1):
            setattr(self, f"bn{number}", nn.BatchNorm2d(b, eps=1e-3))

    def through(self, x, *numbers):
        for n in numbers:
            x = F.elu(getattr(self, f"bn{n}")(getattr(self, f"conv{n}")(x)))
        return x

    def forward(self, x):
        a = self.through(x, 1, 2)
        b = self.through(F.avg_pool2d(a, 2), 3, 4)
        x = self.through(F.avg_pool2d(b, 2), 5)
        x = self.through(torch.cat([b, F.interpolate(x, b.shape[2:])], 1), 6, 7)
        x = self.through(torch.cat([a, F.interpolate(x, a.shape[2:])], 1), 8, 9)
        return self.conv10(x).softmax(1)


class UpsFirst(nn.Module):
    """One list has the steps up and their blocks in turn, and is declared before the encoder."""

    def __init__(self, widths=(8, 16, 32), channels=3, classes=1):
        super().__init__()
        self.ups, self.downs = nn.ModuleList(), nn.ModuleList()
        for width in widths:
            self.downs.append(twice(channels, channels := width, bias=False))
        for width in reversed(widths):
            self.ups += [nn.ConvTranspose2d(2 * width, width, 2, 2), twice(2 * width, width)]
        self.bottleneck = twice(widths[-1], 2 * widths[-1], bias=False)
        self.final_conv = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x):
        skips = []
        for down in self.downs:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.bottleneck(x)
        for up, block in zip(self.ups[::2], self.ups[1::2], strict=True):
            skip = skips.pop()
            x = F.interpolate(up(x), skip.shape[2:], mode="bilinear")
            x = block(torch.cat([skip, x], 1))
        return self.final_conv(x)


class Numbered(nn.Module):
    """Levels count down again in the decoder, and each layer's name repeats its block's."""

    def __init__(self):
        super().__init__()

        def block(a, b, name):
            steps = OrderedDict()
            for n, inputs in ((1, a), (2, b)):
                steps[f"{name}conv{n}"] = nn.Conv2d(inputs, b, 3, padding=1, bias=False)
                steps[f"{name}norm{n}"] = nn.BatchNorm2d(b)
                steps[f"{name}relu{n}"] = nn.ReLU(True)
            return nn.Sequential(steps)

        self.encoder1, self.encoder2 = block(3, 8, "enc1"), block(8, 16, "enc2")
        self.bottleneck = block(16, 32, "bottleneck")
        self.upconv2, self.decoder2 = nn.ConvTranspose2d(32, 16, 2, 2), block(32, 16, "dec2")
        self.upconv1, self.decoder1 = nn.ConvTranspose2d(16, 8, 2, 2), block(16, 8, "dec1")
        self.conv = nn.Conv2d(8, 1, 1)

    def forward(self, x):
        a = self.encoder1(x)
        b = self.encoder2(F.max_pool2d(a, 2))
        x = self.decoder2(torch.cat([self.upconv2(self.bottleneck(F.max_pool2d(b, 2))), b], 1))
        return self.conv(self.decoder1(torch.cat([self.upconv1(x), a], 1))).sigmoid()


class Lists(nn.Module):
    """The plain loop over lists. Subclasses change one habit or another."""

    def __init__(self, widths=(8, 16, 32), channels=3, classes=2):
        super().__init__()
        pairs = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.encoders = nn.ModuleList(map(self.block, (channels, *widths), widths))
        self.upsamplers = nn.ModuleList(self.upsampler(a, b) for a, b in pairs)
        self.decoders = nn.ModuleList(self.block(self.joined_width(a, b), b) for a, b in pairs)
        self.head = self.conv(widths[0], classes, 1)

    conv = nn.Conv2d

    def block(self, a, b):
        return twice(a, b)

    def upsampler(self, a, b):
        return nn.ConvTranspose2d(a, b, 2, 2)

    def joined_width(self, a, b):
        return 2 * b

    def down(self, x):
        return F.max_pool2d(x, 2)

    def join(self, x, skip):
        return torch.cat([x, skip], 1)

    def maps(self, x):
        skips = [self.encoders[0](x)]
        for encoder in self.encoders[1:]:
            skips.append(encoder(self.down(skips[-1])))
        maps = [skips.pop()]
        for up, decoder in zip(self.upsamplers, self.decoders, strict=True):
            maps.append(decoder(self.join(up(maps[-1]), skips.pop())))
        return maps

    def forward(self, x):
        return self.head(self.maps(x)[-1])


class Unpadded(Lists):
    def block(self, a, b):
        return twice(a, b, None, padding=0)

    def join(self, x, skip):
        top, left = ((a - b) // 2 for a, b in zip(skip.shape[2:], x.shape[2:], strict=True))
        return torch.cat([skip[..., top : top + x.shape[2], left : left + x.shape[3]], x], 1)


class Grouped(Lists):
    def block(self, a, b):
        return twice(a, b, lambda n: nn.GroupNorm(4, n), nn.SiLU, padding_mode="reflect")

    def upsampler(self, a, b):
        return nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)

    def joined_width(self, a, b):
        return a + b

    def join(self, x, skip):
        rows, columns = (a - b for a, b in zip(skip.shape[2:], x.shape[2:], strict=True))
        return torch.cat([skip, F.pad(x, [0, columns, 0, rows], "replicate")], 1)


class KeylessNorms(Lists):
    def block(self, a, b):
        unit = [nn.InstanceNorm2d(b), nn.LeakyReLU(0.2), nn.Dropout2d(0.3)]
        convs = [nn.Conv2d(n, b, 3, padding=1, bias=False) for n in (a, b)]
        return nn.Sequential(convs[0], *unit, convs[1], *unit)

    def upsampler(self, a, b):
        up = nn.ConvTranspose2d(a, b, 2, 2, bias=False)
        return nn.Sequential(up, nn.InstanceNorm2d(b), nn.LeakyReLU(0.2))

    def down(self, x):
        return F.avg_pool2d(x, 2)

    def join(self, x, skip):
        padding = [0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]]
        return torch.cat([F.pad(x, padding, "reflect"), skip], 1)


class NormAfterActivation(Lists):
    def block(self, a, b):
        units = [[nn.Conv2d(n, b, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(b)] for n in (a, b)]
        return nn.Sequential(*units[0], *units[1])

    def upsampler(self, a, b):
        return nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(a, b, 1))


class Summed(Lists):
    def block(self, a, b):
        return twice(a, b, act=nn.GELU, kernel=5)

    def joined_width(self, a, b):
        return b

    def join(self, x, skip):
        return x + skip

    def upsampler(self, a, b):
        return nn.ConvTranspose2d(a, b, 4, 2, 1)


class SummedAfterResize(Summed):
    def block(self, a, b):
        return twice(a, b)

    def upsampler(self, a, b):
        return nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(a, b, 3, padding=1), nn.ReLU())


class OneWidth(Lists):
    """No shape tells one level from another."""

    def __init__(self):
        super().__init__((12, 12, 12, 12))

    def upsampler(self, a, b):
        return nn.ConvTranspose2d(a, b, 3, 2, 1, 1)


class WeightNormed(Lists):
    wrap = staticmethod(parametrizations.weight_norm)

    def block(self, a, b):
        return twice(a, b, None, nn.Mish)


class OldWeightNormed(WeightNormed):
    wrap = staticmethod(nn.utils.weight_norm)


class Signal(Lists):
    conv = nn.Conv1d

    def block(self, a, b):
        return twice(a, b, nn.BatchNorm1d, lambda: nn.LeakyReLU(0.1), nn.Conv1d, 9)

    def upsampler(self, a, b):
        return nn.Upsample(scale_factor=2, mode="linear", align_corners=True)

    def joined_width(self, a, b):
        return a + b

    def down(self, x):
        return F.max_pool1d(x, 2)


class Volume(Lists):
    """Each block widens in two steps, as in the first 3D UNet."""

    conv = nn.Conv3d

    def __init__(self):
        super().__init__((8, 16, 32), 1, 3)

    def block(self, a, b):
        middle = b // 2 if a < b else b
        units = [
            (nn.Conv3d(m, n, 3, padding=1), nn.InstanceNorm3d(n, affine=True), nn.LeakyReLU())
            for m, n in ((a, middle), (middle, b))
        ]
        return nn.Sequential(*units[0], *units[1])

    def upsampler(self, a, b):
        return nn.ConvTranspose3d(a, a, 2, 2)

    def joined_width(self, a, b):
        return a + b

    def down(self, x):
        return F.max_pool3d(x, 2)


class NormFirstVolume(Volume):
    def block(self, a, b):
        def unit(m, n):
            norm, conv = nn.GroupNorm(4 if m >= 4 else 1, m), nn.Conv3d(m, n, 3, 1, 1, bias=False)
            return nn.Sequential(OrderedDict(groupnorm=norm, conv=conv, ReLU=nn.ReLU()))

        return nn.Sequential(OrderedDict(SingleConv1=unit(a, b), SingleConv2=unit(b, b)))

    def upsampler(self, a, b):
        return nn.Identity()

    def down(self, x):
        return F.max_pool3d(x, (1, 2, 2))

    def join(self, x, skip):
        return torch.cat([skip, F.interpolate(x, skip.shape[2:])], 1)


class Basic(nn.Module):
    def __init__(self, a, b, stride=1):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(a, b, 3, stride, 1, bias=False), nn.BatchNorm2d(b)
        self.conv2, self.bn2 = nn.Conv2d(b, b, 3, 1, 1, bias=False), nn.BatchNorm2d(b)
        self.side = nn.Identity()
        if a != b:
            self.side = nn.Sequential(nn.Conv2d(a, b, 1, stride, bias=False), nn.BatchNorm2d(b))

    def forward(self, x):
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.side(x))


class Residual(Lists):
    def block(self, a, b):
        return Basic(a, b)


class TwoResiduals(Lists):
    def block(self, a, b):
        return nn.Sequential(Basic(a, b, 2 if 3 < a < b else 1), Basic(b, b))

    def down(self, x):
        return x

    def join(self, x, skip):
        return torch.cat([x[..., : skip.shape[2], : skip.shape[3]], skip], 1)


class PreActivated(nn.Module):
    def __init__(self, a, b, stride):
        super().__init__()
        first = [nn.BatchNorm2d(a), nn.ReLU()] if a > 3 else []
        second = [nn.BatchNorm2d(b), nn.ReLU(), nn.Conv2d(b, b, 3, 1, 1)]
        self.conv_block = nn.Sequential(*first, nn.Conv2d(a, b, 3, stride, 1), *second)
        self.conv_skip = nn.Sequential(nn.Conv2d(a, b, 3, stride, 1), nn.BatchNorm2d(b))

    def forward(self, x):
        return self.conv_block(x) + self.conv_skip(x)


class RoadResidual(Lists):
    def block(self, a, b):
        return PreActivated(a, b, 2 if 3 < a < b else 1)

    def down(self, x):
        return x

    def upsampler(self, a, b):
        return nn.ConvTranspose2d(a, a, 2, 2)

    def joined_width(self, a, b):
        return a + b

    def forward(self, x):
        return super().forward(x).sigmoid()


class Supervised(Lists):
    """It has a head on each level, which only training uses."""

    def __init__(self):
        super().__init__((8, 16, 32, 48))
        self.aux = nn.ModuleList(nn.Conv2d(width, 2, 1) for width in (32, 16))


class SupervisedAlways(Supervised):
    def forward(self, x):
        *lower, top = self.maps(x)[1:]
        sides = [head(y) for head, y in zip(self.aux, lower, strict=True)][::-1]
        return self.head(top), *(F.interpolate(y, x.shape[2:], mode="bilinear") for y in sides)


class Gate(nn.Module):
    def __init__(self, signal, skip):
        super().__init__()
        self.W_g = nn.Sequential(nn.Conv2d(signal, skip // 2, 1), nn.BatchNorm2d(skip // 2))
        self.W_x = nn.Sequential(nn.Conv2d(skip, skip // 2, 1), nn.BatchNorm2d(skip // 2))
        self.psi = nn.Sequential(nn.Conv2d(skip // 2, 1, 1), nn.BatchNorm2d(1), nn.Sigmoid())

    def forward(self, g, x):
        return x * self.psi(F.relu(self.W_g(g) + self.W_x(x)))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.Conv1, self.Conv2, self.Conv3 = twice(3, 8), twice(8, 16), twice(16, 32)
        for n, a in ((3, 32), (2, 16)):
            unit = [nn.Conv2d(a, a // 2, 3, padding=1), nn.BatchNorm2d(a // 2), nn.ReLU()]
            setattr(self, f"Up{n}", nn.Sequential(nn.Upsample(scale_factor=2), *unit))
            setattr(self, f"Att{n}", Gate(a // 2, a // 2))
            setattr(self, f"Up_conv{n}", twice(a, a // 2))
        self.Conv_1x1 = nn.Conv2d(8, 1, 1)

    def forward(self, x):
        a = self.Conv1(x)
        b = self.Conv2(F.max_pool2d(a, 2))
        x = self.Up3(self.Conv3(F.max_pool2d(b, 2)))
        x = self.Up2(self.Up_conv3(torch.cat([self.Att3(x, b), x], 1)))
        return self.Conv_1x1(self.Up_conv2(torch.cat([self.Att2(x, a), x], 1)))


class GridAttention(Lists):
    """Each gate works at the coarser size."""

    def __init__(self):
        super().__init__()
        self.gates = nn.ModuleList(
            nn.ModuleDict(
                {
                    "theta": nn.Conv2d(b, b, 2, 2, bias=False),
                    "phi": nn.Conv2d(2 * b, b, 1),
                    "psi": nn.Conv2d(b, 1, 1),
                    "W": nn.Sequential(nn.Conv2d(b, b, 1), nn.BatchNorm2d(b)),
                }
            )
            for b in (16, 8)
        )

    def forward(self, x):
        skips = [self.encoders[0](x)]
        for encoder in self.encoders[1:]:
            skips.append(encoder(self.down(skips[-1])))
        x = skips.pop()
        for gate, up, decoder in zip(self.gates, self.upsamplers, self.decoders, strict=True):
            skip = skips.pop()
            weight = gate["psi"](F.relu(gate["theta"](skip) + gate["phi"](x))).sigmoid()
            skip = gate["W"](skip * F.interpolate(weight, skip.shape[2:], mode="bilinear"))
            x = decoder(torch.cat([skip, up(x)], 1))
        return self.head(x)


class OwnSteps(nn.Module):
    """A strided convolution ends each block, and the decoder's list runs backwards."""

    def __init__(self, widths=(8, 16, 24)):
        super().__init__()
        self.out = nn.Conv2d(widths[0], 3, 3, padding=1)
        self.stem = nn.Conv2d(3, widths[0], 3, padding=1)
        self.levels = nn.ModuleList(
            nn.ModuleDict(
                {
                    "before": twice(a, a, None, nn.PReLU),
                    "reduce": nn.Conv2d(a, b, 3, 2, 1),
                    "expand": nn.ConvTranspose2d(b, a, 3, 2, 1),
                    "after": twice(2 * a, a, None, nn.PReLU),
                }
            )
            for a, b in itertools.pairwise(widths)
        )
        self.middle = twice(widths[-1], widths[-1], None, nn.PReLU)

    def forward(self, image):
        x, skips = self.stem(image), []
        for level in self.levels:
            skips.append(level["before"](x))
            x = level["reduce"](skips[-1])
        x = self.middle(x)
        for level, skip in zip(self.levels[::-1], skips[::-1], strict=True):
            x = level["after"](torch.cat([level["expand"](x, skip.shape[2:]), skip], 1))
        return image - self.out(x)


class Nested(nn.Module):
    """Each level holds the one below, and has just a convolution down and one up."""

    def __init__(self, widths=(3, 8, 16, 32, 32), is_top=True):
        super().__init__()
        a, b, is_bottom = *widths[:2], len(widths) == 2
        down = [nn.Conv2d(a, b, 4, 2, 1, bias=False)]
        up = [nn.ReLU(), nn.ConvTranspose2d(b if is_bottom else 2 * b, a, 4, 2, 1, bias=is_top)]
        down = (
            down if is_top else [nn.LeakyReLU(0.2), *down, *[nn.BatchNorm2d(b)] * (not is_bottom)]
        )
        inner = [] if is_bottom else [Nested(widths[1:], False)]
        self.model = nn.Sequential(*down, *inner, *up, nn.Tanh() if is_top else nn.BatchNorm2d(a))
        self.is_top = is_top

    def forward(self, x):
        return self.model(x) if self.is_top else torch.cat([x, self.model(x)], 1)


class Uneven(nn.Module):
    """Blocks of one to three convolutions, and the image joined once more before the head."""

    def __init__(self):
        super().__init__()

        def stack(*widths):
            pairs = itertools.pairwise(widths)
            return nn.Sequential(*(m for p in pairs for m in (nn.Conv2d(*p, 3, 1, 1), nn.ReLU())))

        self.fine, self.medium, self.coarse = stack(3, 8), stack(8, 16, 16), stack(16, 24, 24, 24)
        self.merge_medium, self.merge_fine = stack(40, 16, 16), stack(24, 12, 12)
        self.result = nn.Conv2d(15, 5, 3, padding=1)

    def forward(self, image):
        a = self.fine(image)
        b = self.medium(F.max_pool2d(a, 2, ceil_mode=True))
        x = self.coarse(F.max_pool2d(b, 2, ceil_mode=True))
        for skip, merge in ((b, self.merge_medium), (a, self.merge_fine)):
            x = merge(torch.cat([F.interpolate(x, skip.shape[2:], mode="bicubic"), skip], 1))
        return self.result(torch.cat([x, image], 1))


class Worded(Lists):
    """Sorted by name, its layers are in no useful order."""

    class Block(nn.Module):
        def __init__(self, a, b):
            super().__init__()
            self.opening, self.steady = nn.Conv2d(a, b, 3, 1, 1), nn.BatchNorm2d(b)
            self.middle, self.level = nn.Conv2d(b, b, 3, 1, 1), nn.BatchNorm2d(b)
            self.closing, self.smooth = nn.Conv2d(b, b, 3, 1, 1), nn.BatchNorm2d(b)

        def forward(self, x):
            x = F.relu(self.level(self.middle(F.relu(self.steady(self.opening(x))))))
            return F.relu(self.smooth(self.closing(x)))

    def block(self, a, b):
        return self.Block(a, b)


class Aliased(Lists):
    """Each layer is an attribute, and a step of a Sequential too."""

    class Block(nn.Module):
        def __init__(self, a, b):
            super().__init__()
            self.c1, self.c2 = nn.Conv2d(a, b, 3, 1, 1), nn.Conv2d(b, b, 3, 1, 1)
            self.n1, self.n2 = nn.BatchNorm2d(b), nn.BatchNorm2d(b)
            self.all = nn.Sequential(self.c1, self.n1, nn.ReLU(), self.c2, self.n2, nn.ReLU())

        def forward(self, x):
            return self.all(x)

    def block(self, a, b):
        return self.Block(a, b)


class Ported(nn.Module):
    """As in Keras tutorials: a 2×2 convolution after each resize, and a head in two steps."""

    def __init__(self):
        super().__init__()
        convs = {"1_1": (1, 8), "1_2": (8, 8), "2_1": (8, 16), "2_2": (16, 16), "3_up": (16, 8, 2)}
        convs |= {"3_1": (16, 8), "3_2": (8, 8), "3_3": (8, 2), "4": (2, 1, 1)}
        for name, (a, b, *kernel) in convs.items():
            setattr(self, f"conv{name}", nn.Conv2d(a, b, *kernel or [3], padding="same"))

    def through(self, x, *names):
        for name in names:
            x = F.relu(getattr(self, f"conv{name}")(x))
        return x

    def forward(self, x):
        skip = self.through(x, "1_1", "1_2")
        x = self.through(F.max_pool2d(skip, 2), "2_1", "2_2")
        x = self.through(F.interpolate(x, scale_factor=2), "3_up")
        return self.conv4(self.through(torch.cat([skip, x], 1), "3_1", "3_2", "3_3")).sigmoid()


class PooledSkips(nn.Module):
    """Every block ends in its step down or up, so the top level has no skip."""

    def __init__(self):
        super().__init__()
        for n, (a, b) in enumerate([(3, 8), (8, 16), (16, 32)], 1):
            setattr(self, f"conv{n}", nn.Sequential(*twice(a, b), nn.MaxPool2d(3, 2, 1)))
        for n, (a, b) in zip((3, 2, 1), [(32, 16), (32, 8), (16, 2)], strict=True):
            up = nn.ConvTranspose2d(b, b, 3, 2, 1, 1)
            setattr(self, f"upconv{n}", nn.Sequential(*twice(a, b), up))

    def forward(self, x):
        b = self.conv2(a := self.conv1(x))
        x = self.upconv2(torch.cat([self.upconv3(self.conv3(b)), b], 1))
        return self.upconv1(torch.cat([x, a], 1))


class Separable(Lists):
    def block(self, a, b):
        convs = [(nn.Conv2d(n, n, 3, 1, 1, groups=n), nn.Conv2d(n, b, 1)) for n in (a, b)]
        return nn.Sequential(*(m for pair in convs for m in (*pair, nn.BatchNorm2d(b), nn.ReLU())))


class WidenedFirst(Summed):
    """A block's first convolution is outside its shortcut."""

    class Block(nn.Module):
        def __init__(self, a, b):
            super().__init__()
            self.widen, self.rest = twice(a, b, act=nn.ELU)[:3], twice(b, b, act=nn.ELU)[:5]

        def forward(self, x):
            return F.elu((x := self.widen(x)) + self.rest(x))

    def block(self, a, b):
        return self.Block(a, b)


ODD, EVEN = (35, 45), (32, 48)
UNETS = {
    Flat: (3, *EVEN),
    NormsLast: (1, *ODD),
    UpsFirst: (3, *ODD),
    Numbered: (3, *EVEN),
    Lists: (3, *EVEN),
    Unpadded: (3, 63, 71),
    Grouped: (3, *ODD),
    KeylessNorms: (3, *ODD),
    NormAfterActivation: (3, *EVEN),
    Summed: (3, *EVEN),
    SummedAfterResize: (3, *EVEN),
    OneWidth: (3, *EVEN),
    WeightNormed: (3, *EVEN),
    OldWeightNormed: (3, *EVEN),
    Signal: (3, 128),
    Volume: (1, 8, 16, 16),
    NormFirstVolume: (1, 5, 15, 18),
    Residual: (3, *EVEN),
    TwoResiduals: (3, *ODD),
    RoadResidual: (3, *EVEN),
    Supervised: (3, *EVEN),
    SupervisedAlways: (3, *EVEN),
    Attention: (3, *EVEN),
    GridAttention: (3, *EVEN),
    OwnSteps: (3, *ODD),
    Nested: (3, *EVEN),
    Uneven: (3, *ODD),
    Worded: (3, *EVEN),
    Aliased: (3, *EVEN),
    Ported: (1, *EVEN),
    PooledSkips: (3, *EVEN),
    Separable: (3, *EVEN),
    WidenedFirst: (3, *EVEN),
}
"""Each with the shape of an input that it takes."""


@torch.no_grad()
def trained(kind):
    """A random model of that class, an input, and its output."""
    model = randomise(kind(), torch.rand(2, *UNETS[kind]))
    for part in list(model.modules()):
        if hasattr(model, "wrap") and isinstance(part, nn.Conv2d | nn.ConvTranspose2d):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                model.wrap(part)
    for name, gain in model.named_parameters():
        if name.endswith(("weight_g", "original0")):
            gain *= 0.7 + 0.6 * torch.rand_like(gain)
    x = torch.rand(1, *UNETS[kind])
    return model, x, model(x)
