"""Holds `from_torch` to PyTorch's own OpInfo samples: python -m tests.importer.opinfo [NAME ...]

A sample passes if the network, and the graph that TensorRT is given, match PyTorch. Samples with
an empty tensor, or with no tensor going in or coming out, are left out.
"""

import argparse
import re
import warnings
from collections import Counter

import torch
from torch.utils import _pytree as pytree

from tests.support.checks import as_built
from trtdsl import TrtDslError, from_torch

_UNDEFINED = re.compile(r"(new_)?empty.*|resize_.*|jiterator.*")
"""Their results are whatever was in memory, or they need CUDA."""


class Samples(torch.nn.Module):
    """Several calls in one module, as an export is slow."""

    def __init__(self, function, samples):
        super().__init__()
        self.function = function
        self.leaves, self.nesting = pytree.tree_flatten(
            [(s.input, s.args, s.kwargs) for s in samples]
        )

    def inputs(self):
        return [x.detach().clone().contiguous() for x in self.leaves if torch.is_tensor(x)]

    def forward(self, *xs):
        given = iter(xs)
        leaves = [next(given) if torch.is_tensor(x) else x for x in self.leaves]
        calls = pytree.tree_unflatten(leaves, self.nesting)
        results = [self.function(x, *args, **kwargs) for x, args, kwargs in calls]
        return [y for y in pytree.tree_leaves(results) if torch.is_tensor(y)]


def entries(names=()):
    from torch.testing._internal.common_methods_invocations import op_db

    return [
        entry
        for entry in op_db
        if (not names or entry.name in names) and not _UNDEFINED.fullmatch(entry.name)
    ]


def samples_of(entry, most):
    """Up to `most`, evenly spread, in the first of a network's types that the operator takes."""
    kinds = [t for t in (torch.float32, torch.int64, torch.bool) if entry.supports_dtype(t, "cpu")]
    torch.manual_seed(0)
    usable = []
    for sample in entry.sample_inputs("cpu", kinds[0]) if kinds else ():
        module = Samples(entry.op, [sample])
        tensors = [x for x in module.leaves if torch.is_tensor(x)]
        if tensors and all(x.layout == torch.strided and x.numel() for x in tensors):
            try:
                results = module(*module.inputs())
            except (RuntimeError, IndexError):  # it reads a view's memory, which the copy lacks
                continue
            usable += [sample] * bool(results and all(y.numel() for y in results))
    count = min(most, len(usable))
    return [usable[n * len(usable) // count] for n in range(count)]


def check(entry, samples, run=None):
    module = Samples(entry.op, samples)
    net, wanted = from_torch(module, *module.inputs(), dynamic=False), module(*module.inputs())
    xs = [
        x.to(getattr(torch, y.dtype))
        for x, y in zip(module.inputs(), net.inputs.values(), strict=True)
    ]
    for results in [run(net, xs)] if run else (each.evaluate(*xs) for each in (net, as_built(net))):
        results = results if isinstance(results, dict) else {"output_0": results}
        for index, y in enumerate(wanted):
            ours, name = results[f"output_{index}"], f"output_{index}_count"
            if counts := {int(n) for key, n in results.items() if key.startswith(name)}:
                sizes = zip(y.shape, ours.shape, strict=True)
                assert {n for n, most in sizes if n < most} <= counts <= set(y.shape)
                ours = ours[tuple(map(slice, y.shape))]
            y = y.float() if y.dtype == torch.float64 else y
            torch.testing.assert_close(ours, y, rtol=2e-4, atol=2e-4, equal_nan=True)


def outcomes(entry, samples, run=None):
    """For each sample, "passed", "refused" or "wrong", and why."""
    try:
        check(entry, samples, run)
    except Exception as error:
        if len(samples) > 1:
            return [found for sample in samples for found in outcomes(entry, [sample], run)]
        kind = "refused" if isinstance(error, TrtDslError) else "wrong"
        return [(kind, f"{type(error).__name__}: {' '.join(str(error).split())[:240]}")]
    return [("passed", "")] * len(samples)


def on_the_gpu(net, xs):
    with net.build_engine(precision="fp32", tf32=False, verify=False, cache=False) as engine:
        return engine(*xs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--most", type=int, default=8, help="samples of each operator")
    parser.add_argument("--gpu", action="store_true", help="run engines instead")
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), metavar=("INDEX", "OF"))
    given, totals, whole = parser.parse_args(), Counter(), Counter()
    warnings.simplefilter("ignore")
    for entry in entries(given.names)[given.part[0] :: given.part[1]]:
        if samples := samples_of(entry, given.most):
            found = outcomes(entry, samples, on_the_gpu if given.gpu else None)
            totals += (counts := Counter(kind for kind, _ in found))
            whole[counts["passed"] == len(samples)] += 1
            print(entry.full_name, dict(counts), flush=True)
            for kind, why in dict.fromkeys(x for x in found if x[0] != "passed"):
                print(f"    {kind}: {why}")
    print(f"Samples: {dict(totals)}. {whole[True]} of {whole.total()} operators pass them all.")


if __name__ == "__main__":
    main()
