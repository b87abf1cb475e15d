"""`trtdsl summary`."""

from trtdsl.cli import options as o
from trtdsl.cli.sources import open_network


def summary(
    model: o.Model,
    shape: o.Shape = None,
    weights: o.WeightsFile = None,
    example: o.ExampleFile = None,
    entry: o.Entry = None,
    strict: o.Strict = True,
    options: o.ModelOptions = None,
) -> None:
    open_network(model, weights, entry, strict, options, example).summary(o.parse_shapes(shape))
