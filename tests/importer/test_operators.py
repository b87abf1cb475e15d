"""The kinds of operator that exports usually founder on, at sizes besides the example's."""

import pytest
import torch
import torch.nn.functional as F
import torchvision.ops as tv
from torch import nn

from scripts import write_aten
from tests.importer import opinfo
from tests.support.checks import assert_close, expected
from tests.support.ways import on_new_pytorch
from trtdsl import from_torch


class WithWeights(nn.Module):
    def __init__(self, code):
        super().__init__()
        self.code, self.norm = code, nn.RMSNorm(4)
        self.p, self.k = (
            nn.Parameter(torch.randn(1, 4, 3, 5)),
            nn.Parameter(torch.randn(2, 4, 3, 3)),
        )

    def forward(self, x):
        names = {"F": F, "T": torch, "tv": tv, "x": x, "y": x.clone(), "norm": self.norm}
        exec(self.code, names := names | {"p": self.p, "k": self.k})
        return names["y"]


LINES = [
    "y = F.conv2d(x, k.type_as(x)) + p.type_as(x).sum() + p.to(x).mean()",
    "y = F.interpolate(p, x.shape[2:], mode='bilinear') + p[..., :1, :1].expand_as(x)",
    "t = x[:1].flatten(2).mT[None]; y = F.scaled_dot_product_attention(p[:, :1, :, :4], t, t)",
    "y = F.grid_sample(p, x[:1, :2].permute(0, 2, 3, 1), align_corners=True)",
    "y[x > 0.5] = 0; y[x[:, 0, 0, 0] > 0] = x[0, :, :1, :1]",
    "y[:, ::2] = x[:, 1::2]; y[..., 1::3] *= 2; y[:, :, -1] = 3",
    "y[:, [3, 0]] = x[:, :2]; y[:, T.tensor([1, 2]), :, T.tensor([0, -1])] = 5",
    "y = y.scatter(1, x.argmax(1, True), 1.0).scatter_add(2, (x > 0).long(), x)",
    "y.index_add_(1, T.tensor([0, 0, 2]), x[:, 1:], alpha=2); y = F.one_hot(y.argmax(1), 4)",
    "y = F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)",
    "y = F.fold(F.unfold(x, 3, padding=1, stride=2) ** 2, x.shape[2:], 3, padding=1, stride=2)",
    "y = x.cumsum(2), x.sort(1), x.argsort(3), x.median(1), x.median(), x.unfold(2, 3, 2)",
    "y = T.atan2(x, x.flip(1)), x.log().nan_to_num(), norm(x.movedim(1, -1)), (x > 0) * (x < 1)",
    "y = x.cummax(2), x.log().cummin(1)[1], x.kthvalue(2, 1), x.log().nanmedian(3)[0]",
    "y = T.bucketize(x, p.flatten().sort()[0]), T.searchsorted(x.sort()[0], x[..., :2] + 0.1)",
    "y = T.std_mean(x, (2, 3)), x.log().fmax(x - 1), x.copysign(x.flip(1)), x.dist(x.flip(1))",
    "y = x.index_reduce(1, T.tensor([0, 0, 2]), x[:, 1:], 'amax'), x.nonzero_static(size=5)",
    "y = T._scaled_dot_product_flash_attention_for_cpu(x, -x, x, 0, True, scale=1)[0]",
    "y = F.conv2d(x, k * x.mean().tanh(), x[0, :2, 0, 0], padding=1)",
    "y = tv.roi_align(x, [x[0, :, 0].T.cumsum(1).abs() * 4], 3, 0.5, aligned=True)",
    on_new_pytorch(
        "y = tv.roi_align(x, [x[0, :, 0, :4].cumsum(1).abs() * 4], 3, 0.5, aligned=True)"
    ),
    "y = tv.deform_conv2d(x, x[:, :1].expand(-1, 18, -1, -1), k, padding=1)",
]


pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")


@pytest.mark.parametrize("code", LINES)
def test_it_keeps_its_meaning(code):
    module = WithWeights(code)
    net = from_torch(module, torch.randn(2, 4, 14, 10))
    x = torch.randn(3, 4, 21, 17)
    assert_close(net.evaluate(x), expected(module, x))


@pytest.mark.gpu
@pytest.mark.parametrize("code", LINES)
def test_on_the_gpu(code):
    module = WithWeights(code)
    net, x = from_torch(module, torch.randn(2, 4, 14, 10)), torch.randn(3, 4, 21, 17)
    engine = net.build_engine(x.shape, "fp32", tf32=False, verify=False)
    assert_close(engine(x), expected(module, x), 1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["scatter_add", "index_put", "cumsum", "nn.functional.unfold"])
def test_pytorchs_own_samples(name):
    (entry,) = opinfo.entries([name])
    samples = opinfo.samples_of(entry, 4)
    assert len(samples) > 1
    opinfo.check(entry, samples)


def test_the_table_of_core_operators_is_the_codes():
    page, written = write_aten.page(), write_aten.PAGE.read_text()
    if page.splitlines()[2] != written.splitlines()[2]:
        pytest.skip("the table is for another release of PyTorch")
    assert written == page, "Run python -m scripts.write_aten"
    assert "| Lacking |" not in page
