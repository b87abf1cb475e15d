"""The `trtdsl` command. Each subcommand is a function in a file of its own."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from trtdsl.errors import TrtDslError, TrtDslWarning

_INTERRUPTED = 130

_COMMANDS = {
    "build": "Build an engine and save it.",
    "predict": "Run a model or a saved engine on images or video. Write pictures and JSON.",
    "val": "Measure accuracy on a data set: the source model and each precision, side by side.",
    "compare": "Compare with PyTorch and the parser. Find the layer that differs.",
    "bench": "Time a saved engine, or one built from MODEL, on the GPU.",
    "summary": "Print a network's layers, shapes, parameters and FLOPs.",
    "inspect": "Show an engine's inputs, outputs, ranges, plugins and layers.",
    "extract": "Write a checkpoint's weights and settings as safetensors.",
    "import": "Write a model as editable DSL source, with its weights beside it.",
    "cpp": "Write a CMake project that runs an engine on images, with TensorRT and CUDA alone.",
    "triton": "Add an engine to a model repository of Triton Inference Server.",
    "plugins": "List the plugin creators in TensorRT's registry, and their fields.",
    "doctor": "Show which TensorRT, driver and GPU there are, what works, and what to install.",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a subcommand. What trtdsl raises or warns of on purpose is printed as plain lines."""
    arguments = sys.argv[1:] if arguments is None else arguments
    with warnings.catch_warnings():
        warnings.simplefilter("default", TrtDslWarning)
        warnings.showwarning = _show_warning
        try:
            _app(arguments)(arguments, prog_name="trtdsl")
        except TrtDslError as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(1)
        except SystemExit as stop:
            if stop.code == _INTERRUPTED:  # a normal exit would wait for TensorRT's builder
                sys.stdout.flush()
                os._exit(_INTERRUPTED)
            raise


def _app(arguments: Sequence[str]) -> typer.Typer:
    """Only the subcommand that is asked for gets imported, which keeps the list of them quick."""
    app = typer.Typer(
        help="Build TensorRT engines from PyTorch checkpoints, with no ONNX.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    chosen = next((word for word in arguments if not word.startswith("-")), None)
    for name, text in _COMMANDS.items():
        app.command(name, help=text)(_function(name) if name == chosen else lambda: None)
    return app


def _function(command: str) -> Any:
    name = "import_model" if command == "import" else command
    return getattr(importlib.import_module(f"trtdsl.cli.{name}"), name)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"note: {message}", file=sys.stderr)
