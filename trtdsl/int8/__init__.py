"""INT8: a network and sample data in, a network with quantize layers out."""

import itertools
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from trtdsl.arrays import to_numpy
from trtdsl.compile.difference import difference
from trtdsl.errors import TrtDslError, check_choice
from trtdsl.graph.evaluate import evaluate
from trtdsl.graph.graph import Graph
from trtdsl.graph.layer import Selection, select
from trtdsl.int8.calibration import METHODS, calibrate
from trtdsl.int8.placement import Placement, candidates
from trtdsl.int8.samples import Data, samples_of
from trtdsl.network import Network, graph_of, network_of
from trtdsl.passes import is_quantised
from trtdsl.passes.normalise.fold_batch_norm import fold_batch_norm

Method = Literal["max", "percentile", "mse"]


def quantize(
    net: Network,
    data: Data,
    *,
    method: Method = "mse",
    percentile: float = 99.99,
    skip: Selection = (),
    **frames: Any,
) -> Network:
    """The network with its convolutions in INT8, but for those in `skip`.

    `data` is a folder of images, prepared as `vision.for_frames` does with the options `frames`,
    or any iterable of the network's inputs. `evaluate` simulates the result.
    """
    graph, names = _candidates(net, skip, method, percentile)
    placement = Placement(graph, names)
    samples = samples_of(net, data, frames)
    first = list(itertools.islice(samples, 1))
    samples = itertools.chain(first, samples)
    limits = calibrate(graph, placement.tensors, samples, method, percentile)
    return network_of(placement.apply(limits), net.metadata, first[0])


def rank_layers(
    net: Network, data: Data, *, method: Method = "mse", percentile: float = 99.99, **frames: Any
) -> dict[str, float]:
    """For each convolution, worst first, the outputs' relative error if it alone is in INT8."""
    graph, names = _candidates(net, (), method, percentile)
    samples = list(samples_of(net, data, frames))
    limits = calibrate(graph, Placement(graph, names).tensors, samples, method, percentile)

    def results(graph: Graph) -> Iterable[Any]:
        return (to_numpy(x) for sample in samples for x in evaluate(graph, sample).values())

    exact = list(results(graph))
    errors = {
        name: float(
            np.mean(list(map(difference, results(Placement(graph, [name]).apply(limits)), exact)))
        )
        for name in names
    }
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


def _candidates(
    net: Network, skip: Selection, method: str, percentile: float
) -> tuple[Graph, list[str]]:
    check_choice("method", method, METHODS)
    if not 0 < percentile <= 100:
        raise TrtDslError(f"percentile must be above 0 and at most 100, not {percentile!r}.")
    if is_quantised(graph := graph_of(net)):
        raise TrtDslError("The network is quantised already. Start from the original.")
    skipped = {node.name for node in select(graph, skip)} if skip else set()
    graph = fold_batch_norm(graph)
    if not (names := [name for name in candidates(graph) if name not in skipped]):
        raise TrtDslError("The network has no convolution that gains from INT8. Build it as it is.")
    return graph, names
