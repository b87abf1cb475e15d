"""Whether a result is the reference's, element by element, as far as rounding lets one tell.

A result that strays is held against the reference run many times with noise in each layer. An
element that the noise moves, such as the sign of a sum that nearly cancels, may move as much.
"""

import numpy as np
import torch

from trtdsl.graph.evaluate import evaluate
from trtdsl.network import graph_of

ROUNDING = {torch.float32: 2.0**-19, torch.float16: 2.0**-11, torch.bfloat16: 2.0**-8}
"""FP32's is that of a GPU's approximate functions."""
_MARGIN, _NOISE, _PAIRS_OF_RUNS = 32, 8, 16
_EXACT_IF_IT_FITS = """abs add amax amin cast cat ceil constant expand floor gather
index_select input max_pool1d max_pool2d max_pool3d maximum minimum mul neg pad permute relu reshape
round sign slice split sub topk where"""


def coarsest_type(net, *precisions):
    """Among those precisions and the types of the network's own tensors."""
    names = {*precisions, *(spec.dtype for node in graph_of(net).nodes for spec in node.specs)}
    if names & {"bf16", "bfloat16"}:
        return torch.bfloat16
    return torch.float16 if names & {"fp16", "float16"} else torch.float32


def assert_right(results, net, feed, dtype, what):
    """`dtype` is the coarsest type that `results` were computed in."""
    wanted = evaluate(graph_of(net), feed)
    results = results if isinstance(results, dict) else dict.fromkeys(wanted, results)
    where = f"{what} is wrong: at {[x.shape for x in feed.values()]},"
    assert results.keys() == wanted.keys(), f"{where} it has the outputs {list(results)}"
    spreads = None
    for name, exact in wanted.items():
        form = (results[name].dtype.name, results[name].shape)
        due = (str(exact.dtype).removeprefix("torch."), tuple(exact.shape))
        assert form == due, f"{where} {name} is {form}, not {due}"
        result = torch.from_numpy(np.array(results[name], np.float64))
        errors, allowed = _distance(result, exact.double()), 0
        if exact.is_floating_point():
            allowed = _MARGIN * ROUNDING[dtype] * _scale(exact.double())
        if (errors > allowed).any():
            spreads = spreads or _spreads(net, feed, wanted, dtype)
            spread = spreads[name]
            moves = 2 * spread if exact.is_floating_point() else torch.where(spread > 0, np.inf, 0)
            is_wrong = errors > allowed + moves
            assert not is_wrong.any(), (
                f"{where} {int(is_wrong.sum())} of the {exact.numel()} elements of {name} are off, "
                f"by up to {errors[is_wrong].max():.3g} where {exact.double().abs().max():.3g} is "
                "the largest"
            )


def _distance(a, b):
    is_same = (a == b) | (a.isnan() & b.isnan())
    return torch.where(is_same, 0, (a - b).abs().nan_to_num(np.inf, np.inf))


def _scale(x):
    """What an element's rounding error goes by. Its terms were about as large as its neighbours."""
    x = x.nan_to_num(0, 0, 0)
    return x.abs() + x.square().mean().sqrt() + 2**-5


def _spreads(net, feed, wanted, dtype):
    """Each noise is also tried negated, so that a threshold is crossed whichever side it is on.

    One run only rounds. That makes ties and whole numbers, which noise never does.
    """

    def rounded(_, x):
        return x.to(dtype).to(x.dtype) if x.is_floating_point() else x

    noises = [_noisy(seed, sign, dtype) for seed in range(_PAIRS_OF_RUNS) for sign in (1, -1)]
    spreads = {name: torch.zeros(x.shape, dtype=torch.float64) for name, x in wanted.items()}
    for watch in (rounded, *noises):
        try:
            noisy = evaluate(graph_of(net), feed, watch)
        except IndexError:  # the noise moved a computed index, so this run allows nothing
            continue
        for name, x in noisy.items():
            spreads[name] = spreads[name].maximum(_distance(x.double(), wanted[name].double()))
    return spreads


def _noisy(seed, sign, dtype):
    generator = torch.Generator().manual_seed(seed)
    narrow = torch.float16 if dtype == torch.float32 else dtype

    def watch(node, x):
        # Some runs spare some layers, as an early threshold's jumps could hide a later one's.
        is_spared = seed % 2 and torch.rand((), generator=generator) < 0.5
        if is_spared or not x.is_floating_point():
            return x
        shape = () if seed % 4 == 2 else x.shape  # equal elements are rounded alike, all at once
        noise = torch.randn(shape, generator=generator) * sign * _NOISE * ROUNDING[dtype]
        if node.op.kind in _EXACT_IF_IT_FITS.split() and x.to(narrow).eq(x).all():
            return x
        y = (x + noise * _scale(x.float())).to(x.dtype)
        return x.copy_(y) if node.op.kind == "input" else y

    return watch
