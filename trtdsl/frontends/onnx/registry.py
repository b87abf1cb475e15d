"""Which function turns each ONNX operator into DSL.

A converter takes the node's inputs by position and its attributes by name, so one parameter serves
for an attribute that later opsets made an input. An attribute that it doesn't name is refused.
If it names `opset` or `outputs`, it gets the file's opset or the number of the node's outputs.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}

BY_DEFINITION = {
    *("AffineGrid", "CenterCropPad", "GeGLU", "MeanVarianceNormalization"),
    *("RMSNormalization", "Shrink", "SwiGLU", "ThresholdedRelu"),
}
"""The operators that are read from ONNX's own definition of them in simpler ones."""


def converts(*operators: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(operators, function))
        return function

    return register
