"""One layer as a Python expression."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtdsl import layers, ops
from trtdsl.errors import TrtDslError
from trtdsl.graph.tensor import Node
from trtdsl.source.arrays import Arrays
from trtdsl.source.text import literal

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@", "floor_divide": "//"}
INFIX |= {"remainder": "%", "pow": "**", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def expression(
    node: Node,
    inputs: Sequence[str],
    arrays: Arrays,
    view: Callable[[str], str],
    value: Callable[[Any], str],
) -> str:
    """`view` writes a path, and `value` anything else."""
    kind, arguments = node.op.kind, dict(node.op.arguments)
    arguments.pop("function", None)
    if (
        arguments.pop("int8", False)
        or kind in ("plugin", "kernel", "raw")
        or not (hasattr(ops, kind) or kind in ("slice", "size"))
    ):
        raise TrtDslError(
            f"The {kind} layer {node.name!r} can't be written as source. Write the network from "
            "before it was added, or use Network.save."
        )
    if kind in INFIX:
        return f"{inputs[0]} {INFIX[kind]} {inputs[1]}"
    if special := _special(node, inputs, arguments, value):
        return special
    keys = {role: arrays.keys[node, role] for role in node.op.arrays}
    function, first, prefix = f"ops.{kind}", list(inputs), arrays.module_of(node)
    layer = kind.removesuffix("1d").removesuffix("2d").removesuffix("3d")
    if (
        prefix is not None
        and layer in layers.__all__
        and ("weight" in keys or "running_mean" in keys)
    ):
        function, first = f"layers.{layer}", [*inputs, view(prefix)]
        arguments = {
            k: v for k, v in arguments.items() if k not in keys and k != "normalized_shape"
        }
        arguments = {k: v for k, v in arguments.items() if (k, v) != ("eps", 1e-5)}
    if kind == "cat":
        first = [f"[{', '.join(inputs)}]"]
    parameters = inspect.signature(
        getattr(layers, layer) if function[0] == "l" else getattr(ops, kind)
    ).parameters
    for name, parameter in list(parameters.items())[len(first) :]:
        given = _shortened(arguments.get(name), name)
        if name in keys:
            first.append(f"{name}={array(view, keys[name])}")
        elif name == "groups" and given != 1 and given == node.inputs[0].shape[1]:
            first.append(f"groups={inputs[0]}.shape[1]")
        elif given is not None and (kind == "cat" or not _is_default(given, parameter.default)):
            first.append(f"{name}={value(given)}")
    return f"{function}({', '.join(first)})"


def array(view: Callable[[str], str], key: str) -> str:
    owner, _, name = key.rpartition(".")
    path = view(owner)
    return f"{path if path == 'w' else f'({path})'}[{literal(name)}]"


def _special(
    node: Node, inputs: Sequence[str], arguments: Mapping[str, Any], value: Callable[[Any], str]
) -> str | None:
    """The layers whose function doesn't take their fields by name."""
    match node.op.kind, *arguments.values():
        case "slice", dim, start, stop, step:
            ends = ":".join("" if end is None else value(end) for end in (start, stop))
            whole = ":, " * int(dim % node.specs[0].ndim)
            return f"{inputs[0]}[{whole}{ends}{'' if step == 1 else f':{step}'}]"
        case ("reshape" | "permute" | "expand") as method, sizes:
            return f"{inputs[0]}.{method}({', '.join(map(value, sizes)) or '()'})"
        case "cast", dtype:
            return f"{inputs[0]}.to({literal(dtype)})"
        case "split", sizes, dim:
            comma = "[0]" if len(sizes) == 1 else ""
            return f"ops.split({inputs[0]}, {value(sizes)}, dim={dim}){comma}"
        case ("gather" | "index_select") as name, dim:
            return f"ops.{name}({inputs[0]}, {dim}, {inputs[1]})"
        case ("scatter" | "scatter_reduce") as name, dim, *how:
            return (
                f"ops.{name}({', '.join([inputs[0], str(dim), *inputs[1:], *map(literal, how)])})"
            )
        case "sort", _, dim, descending:
            return f"ops.sort({inputs[0]}, {dim}{', descending=True' if descending else ''})"
        case ("size" | "arange") as name, size:
            return f"ops.{'constant' if name == 'size' else name}({value(size)})"
    return None


def _shortened(value: Any, name: str) -> Any:
    """(2, 2) as 2, where the function spreads one number over the axes."""
    spreads = name in (
        "stride",
        "padding",
        "dilation",
        "output_padding",
        "kernel_size",
        "output_size",
        "scale_factor",
    )
    is_uniform = (
        isinstance(value, tuple) and len(set(value)) == 1 and not isinstance(value[0], tuple)
    )
    return value[0] if spreads and is_uniform and value[0] is not None else value


def _is_default(value: Any, default: Any) -> bool:
    return bool(value == default) or (default is None and value is False)
