"""From the MODEL argument of a subcommand to a Network or an Engine."""

import inspect
import os
import runpy
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from trtdsl import models
from trtdsl.cli.options import parse_options
from trtdsl.cli.own_class import fill
from trtdsl.errors import TrtDslError, listing, warn
from trtdsl.files import read_file
from trtdsl.frontends.darknet import darknet
from trtdsl.frontends.darknet.files import darknet_files
from trtdsl.frontends.formats import reader_of
from trtdsl.models import fpns, unets, yolos
from trtdsl.models.settling import checked
from trtdsl.network import Network, load_network
from trtdsl.optional import torch
from trtdsl.program.bundle import is_bundle
from trtdsl.program.plan_file import is_plan
from trtdsl.weights import load_weights
from trtdsl.weights.modules import is_module


def is_engine(model: str) -> bool:
    return os.path.isfile(model) and (is_plan(model) or is_bundle(model))


def file_of(model: str) -> str:
    return _split(model)[0]


def stem_of(model: str) -> str:
    """The model's name, for the files that are made from it."""
    return Path(file_of(model)).resolve().stem.removesuffix(".network")


def open_network(
    model: str,
    weights: Path | None = None,
    entry: str | None = None,
    strict: bool = True,
    options: list[str] | None = None,
    example: Path | None = None,
) -> Network:
    return open_model(model, weights, entry, strict, options, example)[0]


def open_model(
    model: str,
    weights: Path | None,
    entry: str | None,
    strict: bool,
    options: list[str] | None,
    example: Path | None,
) -> tuple[Network, Any]:
    """The network, and the PyTorch module that it was read from, if the user's file made one."""
    file, name = _split(model)
    if not file.endswith(".py"):
        return _from_file(model, weights, entry, strict, options, example), None
    w = None if weights is None else load_weights(weights, entry=entry)
    made = call_function(file, name, Network, () if w is None else (w,), options)
    if isinstance(made, Network):
        return checked(made, example), None
    if not is_module(made):
        raise TrtDslError(
            f"{model} must return a trtdsl.Network or a PyTorch module, not {type(made).__name__}."
        )
    if w is not None:
        fill(made, w, strict)
    elif name in ("", type(made).__name__):
        warn(f"With no --weights, the {type(made).__name__} has those that {file} gave it.")
    return models.load(made, strict=strict, example=example), made.eval()


def _from_file(
    model: str,
    weights: Path | None,
    entry: str | None,
    strict: bool,
    options: list[str] | None,
    example: Path | None,
) -> Network:
    if weights is not None and not darknet_files((model, weights)):
        raise TrtDslError(
            f"--weights goes with a Python file or a .cfg. Give {weights} as the model."
        )
    makers = [layout.make for family in (unets, fpns, yolos) for layout in family.LAYOUTS]
    settings = parse_options(
        options, models.load, load_network, reader_of(model) or darknet, *makers
    )
    if taken := settings.keys() & {"weights", "entry", "example"}:
        raise TrtDslError(
            f"--set has no {listing(sorted(taken))}. Give MODEL, --entry or --example."
        )
    files = model if weights is None else (model, weights)
    source = files if entry is None else load_weights(model, entry=entry)
    net = models.load(source, example=example, **{"strict": strict} | settings)
    if example and (found := net.metadata.get("options")):
        words = [word for name, x in found.items() for word in ("--set", f"{name}={_typed(x)}")]
        print(f"On the command line: {shlex.join(words)}")
    return net


def _typed(value: Any) -> str:
    is_word = isinstance(value, str) and value.isidentifier()
    return str(value) if is_word else repr(value)


def open_module(model: str) -> Any:
    """The PyTorch module that a function in the user's FILE.py[:FUNCTION] returns."""
    file, name = _split(model)
    if not file.endswith(".py"):
        raise TrtDslError(f"Give FILE.py:FUNCTION, which returns the PyTorch model, not {model}.")
    if not isinstance(module := call_function(file, name, torch.nn.Module), torch.nn.Module):
        raise TrtDslError(f"{model} must return a torch.nn.Module, not {type(module).__name__}.")
    return module


def call_function(
    file: str,
    name: str,
    returns: type,
    arguments: Sequence[Any] = (),
    texts: list[str] | None = None,
) -> Any:
    """Run the user's file, and call the function of that name, or the one that makes `returns`."""
    read_file(file, 0)
    sys.path.insert(0, folder := os.path.dirname(os.path.abspath(file)))
    try:
        function = _choose(runpy.run_path(file), file, name, returns)
        options, signature = parse_options(texts, function), inspect.signature(function)
        if is_class := _is_module_class(function):
            arguments = ()
        try:
            signature.bind(*arguments, **options)
        except TypeError as error:
            given = "" if is_class else "the checkpoint of --weights, and "
            raise TrtDslError(
                f"{function.__name__} in {file} can't be called: {error}. It is given {given}the "
                "options of --set NAME=VALUE."
            ) from None
        return function(*arguments, **options)
    finally:
        sys.path.remove(folder)


def _is_module_class(value: Any) -> bool:
    return isinstance(value, type) and hasattr(value, "load_state_dict")


def _split(model: str) -> tuple[str, str]:
    file, has_name, name = model.rpartition(".py:")
    return (f"{file}.py", name) if has_name else (model, "")


def _choose(names: dict[str, Any], file: str, name: str, returns: type) -> Callable[..., Any]:
    own = {
        key: value
        for key, value in names.items()
        if callable(value) and getattr(value, "__module__", None) == names["__name__"]
    }
    spellings = (returns, returns.__name__, f"trtdsl.{returns.__name__}", f"nn.{returns.__name__}")
    makers = [
        k for k, f in own.items() if getattr(f, "__annotations__", {}).get("return") in spellings
    ]
    fallback = next((found[0] for found in (makers, list(own)) if len(found) == 1), None)
    chosen = name or (Path(file).stem if Path(file).stem in own else fallback)
    if not callable(function := names.get(chosen or "")):
        raise TrtDslError(
            f"Say which function or class of {file} makes the model, as in {file}:NAME. "
            f"It defines {listing(list(own)) or 'none'}."
        )
    return function  # type: ignore[no-any-return]
