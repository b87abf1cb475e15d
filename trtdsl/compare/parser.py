"""The rival: an engine that TensorRT's ONNX parser builds, with our options."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trtdsl.arrays import Array, to_torch
from trtdsl.backend.log import errors_logged, quote
from trtdsl.compile.options import Options
from trtdsl.compile.plan import describe, new_builder, serialise
from trtdsl.compile.profiles import envelope
from trtdsl.engine import Engine
from trtdsl.errors import TrtDslError
from trtdsl.files import PathLike, read_file
from trtdsl.graph.graph import Graph
from trtdsl.graph.replay import specialise
from trtdsl.graph.spec import PRECISIONS
from trtdsl.optional import is_installed, pip_install, torch
from trtdsl.program.description import Description
from trtdsl.torch_modules import named_tensors


def engine_from_module(
    module: Any, inputs: Mapping[str, Array], graph: Graph, options: Options
) -> Engine:
    """Each of PyTorch's two exporters gets a try, so that the parser has its best shot."""
    if not is_installed("onnx"):
        raise TrtDslError(f"Exporting needs the onnx package: {pip_install('onnx', 'onnxscript')}")
    ours = _ports(graph, options)
    dtype = (
        PRECISIONS[options.precision] if options.release.capabilities.strong_typing else "float32"
    )
    model = in_precision(module, dtype, len(ours.outputs))
    problems = []
    with tempfile.TemporaryDirectory() as folder:
        for dynamo in (False, True):
            try:
                _export(model, inputs, ours, path := Path(folder, "model.onnx"), dynamo)
                return engine_from_onnx(path, graph, options)
            except Exception as error:  # an exporter runs the user's code, and raises many types
                cause = " ".join(str(error).split())[:300]
                problems.append(f"With dynamo={dynamo}: {type(error).__name__}: {cause}")
    raise TrtDslError("\n".join(problems))


def _ports(graph: Graph, options: Options) -> Description:
    return describe(specialise(graph, envelope(options.profiles).fixed), options, {})


def in_precision(module: Any, dtype: str, outputs: int) -> Any:
    """A copy that computes in `dtype`, but takes and returns float32, as our engines do."""
    inner = getattr(torch, dtype)

    def forward(self: Any, *inputs: Any) -> tuple[Any, ...]:
        results = self.model(*(x.to(inner) if x.is_floating_point() else x for x in inputs))
        kept = [y for _, y in named_tensors(results)][:outputs]
        return tuple(y.float() if y.is_floating_point() else y for y in kept)

    wrapper = type("InPrecision", (torch.nn.Module,), {"forward": forward})()
    wrapper.model = copy.deepcopy(module).to("cpu", inner)
    return wrapper.eval()


def _export(
    model: Any, inputs: Mapping[str, Array], ours: Description, path: Path, dynamo: bool
) -> None:
    has_weights = next(model.parameters(), None) is not None  # which a CPU traces slowly in FP16
    device = "cuda" if has_weights and torch.cuda.is_available() else "cpu"
    example = tuple(to_torch(array).to(device) for array in inputs.values())
    axes = {
        name: {axis: f"{name}_{axis}" for axis, size in enumerate(port.shape) if size == -1}
        for name, port in ours.inputs.items()
    }
    varying: dict[str, Any] = {"dynamic_axes": axes}
    if dynamo:
        varying = {
            "dynamic_shapes": (
                tuple(dict.fromkeys(a, torch.export.Dim.AUTO) for a in axes.values()),
            )
        }
    with _quietly(), torch.no_grad():
        torch.onnx.export(
            model.to(device),
            example,
            path,
            dynamo=dynamo,
            opset_version=18 if dynamo else 17,
            input_names=list(ours.inputs),
            **varying,
        )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporters print, log and warn, and one dumps its graph from C++ when it fails."""
    log, stdout = logging.getLogger("torch.onnx"), os.dup(1)
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        with (
            open(os.devnull, "w") as nowhere,
            warnings.catch_warnings(),
            contextlib.redirect_stdout(nowhere),
        ):
            warnings.simplefilter("ignore")
            os.dup2(nowhere.fileno(), 1)
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
        log.setLevel(level)


def engine_from_onnx(path: PathLike, graph: Graph, options: Options) -> Engine:
    """Its inputs and outputs are matched to ours by position."""
    read_file(path, 0)
    ours = _ports(graph, options)
    release, builder = options.release, new_builder(options)
    network = release.new_network(builder)
    parser = release.trt.OnnxParser(network, release.logger)
    if not parser.parse_from_file(str(path)):
        errors = [str(parser.get_error(index)) for index in range(parser.num_errors)]
        raise TrtDslError(f"The parser refuses the ONNX model.{quote(errors)}")
    if network.num_inputs != len(ours.inputs):
        raise TrtDslError(
            f"The ONNX model has {network.num_inputs} inputs, not {len(ours.inputs)}."
        )
    ports = {}
    for index, port in enumerate(ours.inputs.values()):
        tensor = network.get_input(index)
        sizes = zip(tuple(tensor.shape), port.shape, strict=False)
        if any(theirs not in (-1, size) for theirs, size in sizes if size != -1):
            raise TrtDslError(
                f"The ONNX model fixes {tensor.name!r} at {tuple(tensor.shape)}, so the parser "
                f"can't build it for {port.shape}."
            )
        if -1 not in port.shape and -1 in tuple(tensor.shape):
            tensor.shape = port.shape
        ports[tensor.name] = dataclasses.replace(port, shape=tuple(tensor.shape))
    with errors_logged() as messages:
        plan = serialise(builder, network, parser, ports, options, fp16=options.precision == "fp16")
    if plan is None:
        raise TrtDslError(f"{release} failed to build the parsed network.{quote(messages)}")
    return Engine(plan, device=options.device)
