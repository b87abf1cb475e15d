"""Running an exported program on DSL Tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtdsl import ops
from trtdsl.arrays import to_torch
from trtdsl.compile.profiles import with_multiples
from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.graph import editing
from trtdsl.graph.binding import named_part
from trtdsl.graph.conditions import Condition, workable_sizes
from trtdsl.graph.graph import Graph
from trtdsl.graph.scope import Scope, entering
from trtdsl.graph.size import Size, Symbolic
from trtdsl.graph.spec import DTYPES
from trtdsl.graph.tensor import Tensor
from trtdsl.importer.calls import convert, examples_of, leaves_of
from trtdsl.importer.capture import Captured
from trtdsl.importer.counted import SELECTING, Count, Ledger, is_counted, run_counted
from trtdsl.importer.guards import assumptions
from trtdsl.importer.origins import source_of
from trtdsl.importer.python_operators import Quotient
from trtdsl.importer.refusals import Refusals, Unsupported, is_random, lacking
from trtdsl.importer.registry import CONVERTERS, name_of, tensor
from trtdsl.network import Network, graph_of, network_of
from trtdsl.ops.shape import RequireSize
from trtdsl.optional import is_torch_tensor, torch
from trtdsl.weights import Parameter
from trtdsl.weights.finite import check_finite, is_layer_weight
from trtdsl.weights.modules import load_tensor, read_module
from trtdsl.weights.store import Checkpoint

_MAX_CONSTANT = 2**29
_UNKNOWN = object()
"""Stands for the result of an operator that failed, so that the others can still be tried."""


def replay(captured: Captured, max_count: int | None = None) -> Network:
    net, ledger, refusals = Network(), Ledger(max_count), Refusals()
    values = _placeholders(captured, net)
    *body, last = captured.program.graph.nodes
    kinds = (spec.kind.name for spec in captured.program.graph_signature.output_specs)
    results = [
        node for node, kind in zip(last.args[0], kinds, strict=True) if kind == "USER_OUTPUT"
    ]
    needed = _needed(results)
    stored = {x.key: x for node, x in values.items() if node in needed and isinstance(x, Parameter)}
    learned = dict(captured.module.named_parameters(remove_duplicate=False))
    check_finite(
        {
            key: x
            for key, x in stored.items()
            if key and (is_layer_weight(key, x) or (key in learned and learned[key].requires_grad))
        },
        type(captured.module).__name__,
    )
    for node in (node for node in body if node.op != "placeholder" and node in needed):
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        values[node] = _UNKNOWN
        try:
            with entering(Scope(_module_path(node), None, source_of(node))):
                values[node] = _run(ledger, node, args, kwargs)
        except TrtDslError as error:
            refusals.add(node, error)
    refusals.check(captured.module)
    _warn_of_state(captured.program, needed)
    for name, node in zip(captured.outputs, results, strict=True):
        if isinstance(node, torch.fx.Node):
            x = tensor(x.value if isinstance(x := values[node], Count) else x)
            for output in ledger.outputs(name, x, node.meta.get("val")).items():
                net.output(*output)
    if ledger.checks:
        net.output("complete", ledger.complete())
    return network_of(tidied(graph_of(net)), {}, captured.examples)


def _placeholders(captured: Captured, net: Network) -> dict[Any, Any]:
    program, inputs = captured.program, {}
    values: dict[Any, Any] = {}
    stored = {**program.state_dict, **program.constants}
    checkpoint = Checkpoint(type(captured.module).__name__, {}, read_module(captured.module)[1], {})
    nodes = (node for node in program.graph.nodes if node.op == "placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        if spec.target in stored:
            values[node] = Parameter.of(load_tensor(stored[spec.target]), spec.target, checkpoint)
        elif spec.kind.name == "TOKEN":  # it orders side effects, such as a check or a print
            values[node] = _UNKNOWN
        elif is_torch_tensor(example := node.meta["val"]):
            inputs[node] = example
        else:
            values[node] = example

    symbols: dict[Any, Size] = {}
    names: dict[Any, str] = {}
    shape_env = None
    for (node, example), (name, wanted) in zip(
        inputs.items(), captured.shapes.items(), strict=True
    ):
        shape: list[int | str] = []
        for axis, (size, label) in enumerate(zip(example.shape, wanted, strict=True)):
            if isinstance(size, int) or size.node.expr.is_Integer:
                shape.append(int(size))
                if isinstance(label, str):
                    warn(f"The module fixes dimension {axis} of the input {name!r} at {int(size)}.")
            else:
                shape.append(names.setdefault(size.node.expr, str(label)))
                shape_env = size.node.shape_env
        dtype = str(example.dtype).removeprefix("torch.")
        values[node] = x = net.input(name, shape, dtype if dtype in DTYPES else "float32")
        for size, ours in zip(example.shape, x.shape, strict=True):
            if isinstance(ours, Symbolic):
                factor, symbol = size.node.expr.as_coeff_Mul()
                symbols.setdefault(symbol, ours // int(factor))
    first = next(iter(inputs))
    conditions = list(dict.fromkeys(assumptions(shape_env, symbols))) if shape_env else []
    for condition in conditions:
        values[first] = ops.require_size(values[first], condition.size, condition.exact)
    _warn_of_narrow_sizes(net, conditions)
    return values


def _warn_of_narrow_sizes(net: Network, conditions: list[Condition]) -> None:
    """As after `int(height // 14)`, which leaves a size little more room than if it were fixed."""
    exact = [condition for condition in conditions if condition.exact]
    for name, x in net.inputs.items():
        for axis, size in enumerate(x.shape):
            if not isinstance(size, Symbolic):
                continue
            variable, multiple = named_part(size)
            sizes = workable_sizes(variable, exact) * multiple
            if len(sizes) and sizes[-1] < 2 * sizes[0]:
                warn(
                    f"The module holds dimension {axis} of the input {name!r} between {sizes[0]} "
                    f"and {sizes[-1]}. For another size, import it with an example of that size."
                )


def _warn_of_state(program: Any, needed: set[Any]) -> None:
    signature = program.graph_signature
    read = {signature.inputs_to_buffers.get(node.name) for node in needed}
    if changed := [name for name in signature.buffers_to_mutate.values() if name in read]:
        warn(
            f"The module changes {listing(changed)} as it runs, but a network keeps no state. "
            "Every call starts from the present value. Make it an input and an output instead."
        )


def _run(ledger: Ledger, node: Any, args: Any, kwargs: Any) -> Any:
    leaves, name = leaves_of((args, kwargs)), name_of(node.target)
    if any(leaf is _UNKNOWN for leaf in leaves):
        if name not in CONVERTERS and name not in SELECTING and not name.startswith("python."):
            raise lacking(node, examples_of(node))
        return _UNKNOWN
    if node.op == "get_attr":  # a branch of torch.cond, which is what gets refused
        return _UNKNOWN
    varies = any(isinstance(leaf, Tensor | Symbolic | Quotient | Count) for leaf in leaves)
    if not varies and not is_random(node):
        _check_size(node)
        return _computed(node.target, args, kwargs)
    if is_counted(ledger, node, args, kwargs):
        return run_counted(ledger, node, args, kwargs)
    return convert(node, args, kwargs)


def _check_size(node: Any) -> None:
    counts = [x.numel() for x in examples_of(node) if is_torch_tensor(x)]
    if sum(count for count in counts if isinstance(count, int)) > _MAX_CONSTANT:
        raise Unsupported(f"makes over {_MAX_CONSTANT:,} constants.")


def _computed(target: Any, args: Any, kwargs: Any) -> Any:
    """An operator on weights alone is run now."""

    def there(value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return to_torch(value) if isinstance(value, np.ndarray) else value

    def back(value: Any) -> Any:
        return load_tensor(value) if is_torch_tensor(value) else value

    args, kwargs = torch.fx.node.map_aggregate((args, kwargs), there)
    return torch.fx.node.map_aggregate(target(*args, **kwargs), back)


def _needed(results: list[Any]) -> set[Any]:
    found, waiting = set(), [node for node in results if isinstance(node, torch.fx.Node)]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.all_input_nodes
    return found


def _module_path(node: Any) -> str:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return str(paths[-1]) if paths else ""


def tidied(graph: Graph) -> Graph:
    """With multiples written into the inputs, and no requirement that those make needless."""
    graph = with_multiples(graph, [{}])
    idle = [
        node for node in graph.layers if isinstance(node.op, RequireSize) and not node.conditions
    ]
    return editing.remove(graph, idle)
