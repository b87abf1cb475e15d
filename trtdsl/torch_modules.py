"""Running a user's PyTorch module for inference, and leaving it as it was."""

from __future__ import annotations

import dataclasses
import random
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from types import FunctionType
from typing import Any

import numpy as np

from trtdsl.errors import TrtDslError
from trtdsl.optional import is_torch_tensor, torch


@contextmanager
def for_inference(module: Any) -> Iterator[None]:
    """Afterwards its modes, attributes and tensors, and the random generators, are as before."""
    if not isinstance(module, torch.nn.Module):
        raise TrtDslError(f"Expected a torch.nn.Module, not {type(module).__name__}.")
    with ExitStack() as undo, torch.no_grad():
        gpus = set()
        for part in _state(module):
            if not is_torch_tensor(part):
                undo.callback(_refill, part, part.copy())
            elif _has_data(part):
                undo.callback(_rewrite, part, part.data, part.detach().clone())
                gpus |= {part.device.index} if part.is_cuda else set()
        undo.enter_context(torch.random.fork_rng(sorted(gpus)))
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        module.eval()
        yield


@contextmanager
def as_reference(module: Any) -> Iterator[None]:
    """`for_inference`, and meanwhile eager, on the CPU and in FP32."""
    may_compile = "torch._dynamo" in sys.modules
    with (
        for_inference(module),
        torch.compiler.set_stance("force_eager") if may_compile else nullcontext(),
        torch.autocast("cpu", enabled=False),
    ):
        for part in _state(module):
            if isinstance(part, dict | list):
                for key, x in list(part.items() if isinstance(part, dict) else enumerate(part)):
                    if _has_data(x):
                        part[key] = _on_the_cpu(x)
        for part in module.modules():
            if isinstance(part, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
                vars(part)["forward"] = part.module
        yield


def named_tensors(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The tensors in any nesting of containers, each with the keys that lead to it."""
    if is_torch_tensor(value):
        yield path, value
    elif dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        yield from named_tensors(vars(value), path)
    elif isinstance(value, Mapping | list | tuple):
        keys = value if isinstance(value, Mapping) else getattr(value, "_fields", range(len(value)))
        items = value.values() if isinstance(value, Mapping) else value
        for key, item in zip(keys, items, strict=True):
            yield from named_tensors(item, (*path, str(key)))


def _state(module: Any) -> list[Any]:
    """What `forward` may change: the tensors and the built-in containers that the module holds."""
    found: dict[int, Any] = {}
    waiting, changing = [module], (dict, OrderedDict, defaultdict, list, deque, set)
    while waiting:
        if id(value := waiting.pop()) in found:
            continue
        found[id(value)] = value
        if isinstance(value, torch.nn.Module):
            waiting.append(vars(value))
        elif isinstance(value, FunctionType):  # a hook may collect results in a list
            with suppress(ValueError):
                waiting += [cell.cell_contents for cell in value.__closure__ or ()]
        elif type(value) in (*changing, tuple):
            waiting += value.values() if isinstance(value, dict) else value
    return [x for x in found.values() if type(x) in changing or isinstance(x, torch.Tensor)]


def _has_data(x: Any) -> bool:
    is_plain = type(x) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and x.layout == torch.strided and not (x.is_meta or x.is_quantized)


def _on_the_cpu(x: Any) -> Any:
    y = x.to("cpu", torch.float32 if x.is_floating_point() else None)
    return torch.nn.Parameter(y, False) if isinstance(x, torch.nn.Parameter) else y


def _refill(container: Any, content: Any) -> None:
    if isinstance(container, dict):  # never empty meanwhile, as another thread may be reading
        for key in container.keys() - content.keys():
            del container[key]
        container.update(content)
    else:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(content)


def _rewrite(x: Any, memory: Any, values: Any) -> None:
    if not x.is_set_to(memory):
        x.data = memory
    if not torch.equal(memory, values):
        memory.copy_(values)
