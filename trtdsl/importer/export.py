"""`torch.export`, with the sizes varying that can vary while the example keeps its result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from trtdsl.errors import TrtDslError
from trtdsl.importer.batched_nms import as_one_operator
from trtdsl.importer.guards import depends_on_data, is_followed, own_guards
from trtdsl.importer.origins import recorded
from trtdsl.importer.registry import name_of
from trtdsl.optional import is_torch_tensor, torch
from trtdsl.torch_modules import for_inference

Axes = dict[tuple[int, int], int]
"""Sizes in the example, by a tensor's place among its tensors and a dimension."""


def export(module: Any, example: Any, varying: Axes) -> Any:
    """An axis stays fixed where the module treats a size differently for being 1, or branches on
    it in a way that a network can't check."""
    watch = _Branches(varying)
    try:
        program = _export(module, example, varying, watch)
    except Exception:  # the user's own code runs here
        if not (fixed := watch.fixed or {axis for axis, size in varying.items() if size == 1}):
            raise
    else:
        if not (fixed := set(_misfits(program, varying))):
            return program
    return export(module, example, {axis: varying[axis] for axis in varying.keys() - fixed})


class _Branches:
    """Ends an export at the first such branch. With sizes varying, the rest may take minutes."""

    def __init__(self, varying: Axes) -> None:
        self.varying, self.fixed = varying, set[tuple[int, int]]()
        self._sizes: Axes = {}
        self._seen = 0

    def begin(self, _: Any, args: Any, kwargs: Any) -> None:
        from torch.utils import _pytree as pytree

        if not self._sizes:
            inputs = list(filter(is_torch_tensor, pytree.tree_leaves((args, kwargs))))
            self._sizes = {(index, dim): inputs[index].shape[dim] for index, dim in self.varying}

    def check(self, *_: Any) -> None:
        nodes = {axis: size.node for axis, size in self._sizes.items() if hasattr(size, "node")}
        for shape_env in {node.shape_env for node in nodes.values()}:
            for relation, _place in own_guards(shape_env, self._seen):
                symbols = set() if is_followed(relation) else relation.free_symbols
                self.fixed |= {axis for axis, n in nodes.items() if n.expr.free_symbols & symbols}
            self._seen = len(shape_env.guards)
        if self.fixed:
            raise TrtDslError("The module branches on a size that was to vary.")


def _export(module: Any, example: Any, varying: Axes, watch: _Branches) -> Any:
    """PyTorch loses track of a size that is 1 in the example, so those are doubled."""
    from torch.utils import _pytree as pytree

    leaves, nesting = pytree.tree_flatten(example)
    places = [place for place, leaf in enumerate(leaves) if is_torch_tensor(leaf)]
    shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for index, place in enumerate(places):
        sizes = [varying.get((index, dim)) for dim in range(leaves[place].ndim)]
        leaves[place] = x = leaves[place].detach().repeat([1 + (size == 1) for size in sizes])
        shapes[x] = {dim: torch.export.Dim.AUTO for dim, size in enumerate(sizes) if size}
    args, kwargs = pytree.tree_unflatten(leaves, nesting)
    # Without for_inference, one attempt would leave its fake tensors to the next.
    with for_inference(module), as_one_operator(), _watching(bool(varying), watch.check):
        if varying and not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_pre_hook(watch.begin, prepend=True, with_kwargs=True)
            module.register_forward_hook(watch.check)
        return torch.export.export(module, args, kwargs, dynamic_shapes=shapes if varying else None)


def _watching(is_dynamic: bool, check: Callable[[], None]) -> Any:
    """PyTorch's max_pool1d fixes the length in an export, where max_pool2d doesn't."""
    functions = torch.nn.functional

    def pool(x: Any, size: Any, stride: Any, padding: Any, dilation: Any, **more: Any) -> Any:
        pairs = [(1, size), (1, stride or size), (0, padding), (1, dilation)]
        window: Any = [(first, int(np.ravel(own)[0])) for first, own in pairs]
        return functions.max_pool2d(x.unsqueeze(-2), *window, **more).squeeze(-2)

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            called = pool if is_dynamic and func is functions.max_pool1d else func
            if torch.compiler.is_dynamo_compiling():  # within torch.cond
                return called(*args, **kwargs or {})
            check()
            with recorded(func):
                return called(*args, **kwargs or {})

    return Mode()


def _misfits(program: Any, varying: Axes) -> Iterator[tuple[int, int]]:
    """The axes on which the program doesn't do to the example what the module does."""
    names = program.graph_signature.user_inputs
    values = (node.meta["val"] for node in program.graph.nodes if node.name in names)
    inputs = list(filter(is_torch_tensor, values))
    symbols, example, shape_env = {}, {}, None
    for (index, dim), size in varying.items():
        exported = inputs[index].shape[dim]
        if isinstance(exported, int):
            if size % exported:  # fixed at the doubled size
                yield index, dim
            continue
        shape_env = exported.node.shape_env
        factor, symbol = exported.node.expr.as_coeff_Mul()
        if size % factor:  # only the doubled size fits
            yield index, dim
        elif symbol.is_Symbol:
            symbols[index, dim], example[symbol] = symbol, size // factor
    guards = [condition for condition, _ in own_guards(shape_env)] if shape_env else []
    branched, dropped = _behind(guards, example, False), _behind(_squeezed(program), example, 1)
    for axis, symbol in symbols.items():
        if symbol in dropped or (symbol in branched and varying[axis] == 1):
            yield axis


def _behind(expressions: Iterable[Any], example: dict[Any, int], value: int) -> set[Any]:
    """The symbols of the expressions that come to `value` on the example."""
    return {symbol for e in expressions if e.subs(example) == value for symbol in e.free_symbols}


def _squeezed(program: Any) -> Iterator[Any]:
    """The sizes that vary and are given to `squeeze`. The export keeps them, whatever they are."""
    for node in program.graph.nodes:
        if name_of(node.target) in ("aten.squeeze", "aten.squeeze_"):
            shape = node.args[0].meta["val"].shape
            dims = np.ravel(node.args[1:]) if node.args[1:] and shape else range(len(shape))
            sizes = (shape[dim] for dim in dims if not isinstance(shape[dim], int))
            yield from (size.node.expr for size in sizes if not depends_on_data(size))
