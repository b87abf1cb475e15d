"""The three checks of every case: the reference, a real build, and the engine on the GPU."""

import re

import pytest
import torch
import torchvision

import trtdsl
from tests.ops.table import CASES
from tests.support.checks import (
    TOLERANCES,
    as_built,
    assert_close,
    listed,
    network,
    run_poisoned,
    through_source,
)
from trtdsl import Range, ops

every_case = pytest.mark.parametrize(
    ("code", "inputs"), CASES, ids=[f"{code} | {', '.join(inputs)}" for code, inputs in CASES]
)


class PyTorch:
    def __getattr__(self, name):
        places = torch.nn.functional, torch, torchvision.ops
        return next(getattr(place, name) for place in places if hasattr(place, name))


def run(code, functions, *inputs):
    generator = torch.Generator().manual_seed(1)
    names = {"F": functions, "T": torch, "w": lambda *n: torch.randn(n, generator=generator) / 2}
    return eval(code, names | dict(zip("xyz", inputs, strict=False)))


def parse(text):
    """The sizes as (name, number) pairs, and the element type."""
    *words, last = text.split()
    is_type = not re.fullmatch(r"[a-z]?\d+", last)
    sizes = [(word.rstrip("0123456789"), word) for word in words + [last] * (not is_type)]
    return [(name, int(word[len(name) :])) for name, word in sizes], last if is_type else "float32"


def shape(text, growth):
    return tuple(size * growth if name else size for name, size in parse(text)[0])


def data(text, growth):
    """Floats are all different in FP16 too, so that ties and roundings fall alike."""
    dtype, size = getattr(torch, parse(text)[1]), shape(text, growth)
    if dtype.is_floating_point:
        levels = torch.randn(200_000).half().unique()
        levels = levels[levels.abs() > 0.02]
        count = torch.Size(size).numel()
        picks = torch.cat([torch.randperm(len(levels)) for _ in range(count // len(levels) + 1)])
        return levels[picks[:count]].reshape(size).to(dtype)
    low, high = {torch.bool: (0, 2), torch.uint8: (0, 256)}.get(dtype, (-9, 10))
    return torch.randint(low, high, size).to(dtype)


def dsl(code, inputs):
    shapes = [[name or size for name, size in parse(text)[0]] for text in inputs]
    dtypes = [parse(text)[1] for text in inputs]
    return network(lambda *xs: run(code, ops, *xs), *shapes, dtypes=dtypes)


def build(code, inputs, growths, precision):
    shapes = {
        name: Range(*(shape(text, growth) for growth in (growths[0], growths[-1], growths[-1])))
        for name, text in zip("xyz", inputs, strict=False)
    }
    return dsl(code, inputs).build_engine(shapes, precision, tf32=False, verify=False)


@every_case
def test_reference(code, inputs, tmp_path):
    dsl(code, inputs).save(tmp_path / "net.safetensors")
    net = trtdsl.load_network(tmp_path / "net.safetensors")
    for growth in (1, 2):
        xs = [data(text, growth) for text in inputs]
        wanted = run(code, PyTorch(), *xs)
        assert_close(net.evaluate(*xs), wanted, 2e-6)
        assert_close(
            as_built(net, {k: x.shape for k, x in zip("xyz", xs, strict=False)}).evaluate(*xs),
            wanted,
        )


@every_case
def test_written_as_source(code, inputs, tmp_path):
    net, xs = dsl(code, inputs), [data(text, 1) for text in inputs]
    assert_close(through_source(net, tmp_path).evaluate(*xs), net.evaluate(*xs), 0)


@every_case
def test_shapes_in_a_real_build(code, inputs):
    """The builder checks the shape of each layer against TensorRT's."""
    wanted = listed(run(code, PyTorch(), *(data(text, 1) for text in inputs)))
    static = build(code, inputs, [1], "fp32")
    assert [port.shape for port in static.outputs.values()] == [array.shape for array in wanted]
    dynamic = build(code, inputs, [1, 2], "fp16")
    assert [port.dtype for port in dynamic.outputs.values()] == [a.dtype.name for a in wanted]


@pytest.mark.gpu
@every_case
@pytest.mark.parametrize(
    ("growths", "precision"),
    [([1], "fp32"), ([1, 2], "fp32"), ([1], "fp16")],
    ids=["static", "dynamic", "fp16"],
)
def test_engine(code, inputs, growths, precision):
    with build(code, inputs, growths, precision) as engine:
        for growth in growths:
            xs = [data(text, growth) for text in inputs]
            wanted = run(code, PyTorch(), *xs)
            assert_close(run_poisoned(engine, *xs), wanted, TOLERANCES[precision])


def test_every_operator_has_a_case():
    used = set(re.findall(r"F\.(\w+)", " ".join(code for code, _ in CASES)))
    as_methods = {"cast", "constant", "expand", "index", "repeat"}
    not_in_pytorch = {"nms", "kernel", "nonzero", "raw", "resize", "efficient_nms", "require_size"}
    assert {
        name for name in ops.__all__ if "plugin" not in name
    } - used - as_methods == not_in_pytorch
