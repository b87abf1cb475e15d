"""A module that steps through a saved graph, for `from_torch` to capture.

It calls only PyTorch's own operators on tensors, and arithmetic on sizes.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.fx import traceback

from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.frontends.archives import MAX_LAYERS
from trtdsl.frontends.pt2.archive import dtype_of
from trtdsl.importer.registry import CONVERTERS, name_of

_ARITHMETIC = "add sub mul floordiv truediv mod neg pos eq ne lt le gt ge and_ or_"
_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC.split()},
    **{f"math.{name}": getattr(math, name) for name in ("floor", "ceil", "trunc")},
    **{f"torch.sym_{n}": getattr(torch, f"sym_{n}") for n in ("float", "int", "max", "min", "not")},
    "_operator.pow": lambda base, exponent: base**exponent if abs(exponent) <= 8 else math.nan,
}
_TAKE_TEXT = {"aten.einsum", "aten.meshgrid", "aten.div_", "aten.gelu_"}
"""Beside those with converters. Any other text might be the name of a file."""
_WITHOUT_GRADIENTS = "torch.ops.higher_order.wrap_with_set_grad_enabled"
_ASSERT = "torch.ops.aten._assert_scalar.default"
_CHECKS = tuple(
    f"torch.ops.aten.{name}"
    for name in ("_assert_tensor_metadata", "_assert_async", "sym_constrain")
)
"""They compute nothing."""
_STORED = "parameter", "buffer", "tensor_constant"


class _Part(torch.nn.Module):
    """Stands where a module of the original stood, so that layers get its name."""

    def forward(self, call: Callable[[], Any]) -> Any:
        return call()


class ExportedProgram(torch.nn.Module):
    def __init__(self, saved: Any, tensors: Mapping[str, Any], path: Path) -> None:
        super().__init__()
        _check(saved, path)
        self.__saved = saved
        self.__keys = {key: _cleaned(key) for key in tensors}
        for key, cleaned in self.__keys.items():
            owner, _, name = cleaned.rpartition(".")
            if name in (part := self.__part(owner))._buffers:
                raise ValueError(f"two tensors are called {cleaned}")
            part.register_buffer(name, tensors[key])
        for node in _nodes(saved["graph"]):
            self.__part(_path_of(node))

    def __part(self, path: str) -> torch.nn.Module:
        part: Any = self
        for name in filter(None, path.split(".")):
            if name not in part._modules:
                part.add_module(name, _Part())
            part = part._modules[name]
        return part  # type: ignore[no-any-return]

    def forward(self, *inputs: Any) -> Any:
        values, given = {}, iter(inputs)
        for spec in self.__saved["signature"]["input_specs"]:
            ((kind, fields),) = spec.items()
            if kind in _STORED:
                key = self.__keys[fields[f"{kind}_name"]]
                values[fields["arg"]["name"]] = operator.attrgetter(key)(self)
            elif kind == "user_input":
                values[fields["arg"]["as_tensor"]["name"]] = next(given)
        with traceback.preserve_node_meta():
            self.__run(self.__saved["graph"], values)
        specs = self.__saved["signature"]["output_specs"]
        results = [spec["user_output"]["arg"] for spec in specs if "user_output" in spec]
        return [_value(result, values) for result in results if "as_tensor" in result]

    def __run(self, graph: Any, values: dict[str, Any]) -> None:
        for node in graph["nodes"]:
            if node["target"] == _WITHOUT_GRADIENTS:
                _, block, *given = (x["arg"] for x in node["inputs"])
                inner, local = block["as_graph"]["graph"], {}  # type: ignore[var-annotated]
                _bind(inner["inputs"], [_value(x, values) for x in given], local)
                self.__run(inner, local)
                results = [_value(x, local) for x in inner["outputs"]]
                if outputs := node["outputs"]:
                    _bind(outputs, [results] if "as_tensors" in outputs[0] else results, values)
            elif not node["target"].startswith(_CHECKS):
                result = self.__call(node, values)
                _bind(
                    node["outputs"], [result] if len(node["outputs"]) == 1 else result or (), values
                )

    def __call(self, node: Any, values: Mapping[str, Any]) -> Any:
        given = [(x.get("kind") == 2, x["name"], _value(x["arg"], values)) for x in node["inputs"]]
        args = [value for is_keyword, _, value in given if not is_keyword]
        kwargs = {name: value for is_keyword, name, value in given if is_keyword}
        if on_sizes := _ON_SIZES.get(node["target"]):
            is_number = isinstance(result := on_sizes(*map(_number, args)), int | float)
            if is_number and not abs(result) < 2**63:
                raise ValueError("a size is out of range")
            return result
        if node["target"] == _ASSERT:
            if not args[0]:  # a branch, which from_torch makes a condition of the network
                raise ValueError("the example fails the program's own check")
            return None
        target, path = _operator(node), _path_of(node)
        with traceback.annotate({"stack_trace": node["metadata"].get("stack_trace")}):
            result = (
                self.__part(path)(lambda: target(*args, **kwargs))
                if path
                else target(*args, **kwargs)
            )
        return result


def _cleaned(path: str) -> str:
    """PyTorch writes the names of attributes into the code that it generates."""
    parts = (re.sub(r"[^A-Za-z0-9_]", "_", part) or "_" for part in path.split(".", 64))
    return ".".join(
        f"{part}_" if hasattr(_Part, part) or part == "training" else part for part in parts
    )


def _path_of(node: Any) -> str:
    _, _, rest = node["metadata"].get("nn_module_stack", "").rpartition(";")[2].partition(",")
    return _cleaned(path) if (path := rest.partition(",")[0]) else ""


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph["nodes"]:
        if node["target"] == _WITHOUT_GRADIENTS:
            yield from _nodes(node["inputs"][1]["arg"]["as_graph"]["graph"])
        else:
            yield node


def _operator(node: Any) -> Any:
    """None unless it is one of ATen's on tensors, or one that has a converter."""
    if not (found := re.fullmatch(r"torch\.ops\.([A-Za-z]\w*)\.(\w+)\.(\w+)", node["target"])):
        return None
    space, name, overload = found.groups()
    target = getattr(getattr(getattr(torch.ops, space), name, None), overload, None)
    if not isinstance(target, torch._ops.OpOverload):
        return None
    if name_of(target) in {*CONVERTERS, *_TAKE_TEXT}:
        return target
    has_text = any(kind.startswith("as_string") for x in node["inputs"] for kind in x["arg"])
    is_plain = space == "aten" and torch._C._dispatch_has_kernel(target._name)
    return target if is_plain and not has_text else None


def _check(saved: Any, path: Path) -> None:
    if len(nodes := list(_nodes(saved["graph"]))) > MAX_LAYERS:
        raise ValueError(f"it has over {MAX_LAYERS:,} operators")
    called = [
        x
        for x in nodes
        if x["target"] not in (*_ON_SIZES, _ASSERT) and not x["target"].startswith(_CHECKS)
    ]
    if lacking := dict.fromkeys(x["target"][:100] for x in called if _operator(x) is None):
        raise TrtDslError(
            f"{path} calls {listing(list(lacking))}, which trtdsl doesn't run. For an operator of "
            "your own, register it and give it a @trtdsl.converter. Export without torch.cond or "
            "autocast."
        )
    given = (x for node in called for x in node["inputs"] if x["name"] in ("training", "train"))
    if any(x["arg"].get("as_bool") for x in given):
        raise TrtDslError(f"{path} was exported in training mode. Call model.eval(), then export.")
    specs = saved["signature"]["output_specs"]
    if changed := [x["buffer_mutation"]["buffer_name"] for x in specs if "buffer_mutation" in x]:
        warn(f"{path} changes {listing(changed)} as it runs, but a network keeps no state.")


def _number(value: Any) -> Any:
    if not isinstance(value, int | float | torch.SymInt | torch.SymFloat | torch.SymBool):
        raise ValueError("arithmetic on sizes is given something else")
    return value


def _value(argument: Any, values: Mapping[str, Any]) -> Any:
    ((kind, content),) = argument.items()
    match kind.removeprefix("as_"):
        case "none":
            return None
        case "tensor":
            return values[content["name"]]
        case "name":
            return values[content]
        case "tensors":
            return [values[x["name"]] for x in content]
        case "int" | "ints" | "bool" | "bools" | "string":
            return content
        case "float":
            return float(content)
        case "floats":
            return list(map(float, content))
        case "sym_int" | "sym_float" | "sym_bool" | "optional_tensor":
            return _value(content, values)
        case "sym_ints" | "sym_floats" | "sym_bools" | "optional_tensors":
            return [_value(x, values) for x in content]
        case "scalar_type":
            return dtype_of(content)
        case "device":
            return torch.device("cpu")
        case "layout":
            return torch.strided
        case "memory_format":
            formats = torch.contiguous_format, torch.channels_last, torch.channels_last_3d
            return (*formats, torch.preserve_format)[content - 1]
    raise ValueError(f"an argument is of the kind {kind}")


def _bind(names: Any, results: Any, values: dict[str, Any]) -> None:
    for output, result in zip(names, results, strict=True):
        ((kind, content),) = output.items()
        if kind == "as_tensors":
            values.update(zip((x["name"] for x in content), result, strict=True))
        elif isinstance(content, dict) and (name := content.get("name") or content.get("as_name")):
            values[name] = result
