"""The arguments and options that several subcommands share."""

import ast
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from trtdsl.errors import TrtDslError
from trtdsl.graph.spec import Precision
from trtdsl.plugins import load_library
from trtdsl.program.shapes import Range, Shapes

_SWITCH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _load_libraries(paths: list[Path] | None) -> None:
    for path in paths or ():
        load_library(path)


Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A checkpoint or a model file, a saved network, a bundle, or FILE.py[:NAME]. That "
        "runs the file, and calls its function or PyTorch class of that name.",
    ),
]
WeightsFile = Annotated[
    Path | None, typer.Option("--weights", help="The checkpoint for a model in a Python file.")
]
ExampleFile = Annotated[
    Path | None,
    typer.Option(
        "--example",
        metavar="FILE.npz",
        help="An input x and the model's own output y, which settle what the weights can't tell.",
    ),
]
Entry = Annotated[
    str | None, typer.Option(help="Which of the checkpoint's models to take, such as 'ema'.")
]
Strict = Annotated[
    bool, typer.Option(help="Refuse a checkpoint with parts that its architecture lacks.")
]
ModelOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="An option of the model, such as align_corners=False, or an argument of its class.",
    ),
]
FrameOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--frame",
        metavar="NAME=VALUE",
        help="An option for images, such as size=512 or score_threshold=0.4.",
    ),
]
Libraries = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin-library", help="A library of plugins to load.", callback=_load_libraries
    ),
]
Shape = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[INPUT=]SHAPE", help="A shape like 1x3x512x512, or a range as MIN:OPT:MAX."
    ),
]
PrecisionOption = Annotated[Precision, typer.Option(help="What the layers compute in.")]
Tf32 = Annotated[bool, typer.Option(help="Let FP32 convolutions round their inputs to 10 bits.")]
Verify = Annotated[bool, typer.Option(help="With a GPU, check the new engine against PyTorch.")]


def parse_shapes(texts: list[str] | None) -> Shapes:
    shapes: dict[str, tuple[int, ...] | Range] = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        parts = value.split(":")
        if len(parts) not in (1, 3) or not all(re.fullmatch(r"\d+([x×,]\d+)*", p) for p in parts):
            raise TrtDslError(
                f"{text!r} is not a shape. Write 1x3x512x512, or a range like "
                "1x3x64x64:1x3x512x512:4x3x1024x1024."
            )
        corners = [tuple(map(int, re.findall(r"\d+", part))) for part in parts]
        shapes[name] = Range(*corners) if len(corners) == 3 else corners[0]
    if "" in shapes and len(texts or ()) > 1:
        raise TrtDslError("With several shapes, name the input of each: --shape image=1x3x64x64.")
    return shapes.get("") or shapes or None


def parse_options(texts: list[str] | None, *takers: Callable[..., Any]) -> dict[str, Any]:
    """Values are Python literals, or else text. The parameters of `takers` tell the switches."""
    parameters = [p for taker in takers for p in inspect.signature(taker).parameters.values()]
    options = {}
    for text in texts or ():
        name, is_given, value = (part.strip() for part in text.partition("="))
        if not is_given:
            raise TrtDslError(f"An option is given as NAME=VALUE, not {text!r}.")
        name = name.replace("-", "_")
        options[name] = _value(name, value, {_is_switch(p) for p in parameters if p.name == name})
    return options


def parse_frame_options(texts: list[str] | None) -> dict[str, Any]:
    from trtdsl.vision.recipe import Recipe

    options = parse_options(texts, Recipe)
    for name, _, text in (text.partition("=") for text in texts or ()):
        is_literal = isinstance(options.get("names"), list | dict) or re.search("^ *[(\"']", text)
        if name.strip() == "names" and not is_literal and options["names"] is not None:
            options["names"] = text.strip(" []")  # as typed, so that 1.10 and no stay names
    return options


def _is_switch(parameter: inspect.Parameter) -> bool | None:
    """None if the parameter doesn't tell."""
    if parameter.annotation is not parameter.empty:
        types = set(re.findall(r"[\w.]+", str(parameter.annotation)))
        types -= {"class", "None", "Optional", "typing.Optional"}
        return (
            True if types == {"bool"} else None if types & {"bool", "Any", "typing.Any"} else False
        )
    default = parameter.default
    return None if default is None or default is parameter.empty else isinstance(default, bool)


def _value(name: str, text: str, is_switch: set[bool | None]) -> Any:
    word = text.strip("'\"").lower() if is_switch == {True} else text.lower()
    if word in ("true", "false") or (word in _SWITCH_WORDS and is_switch != {False}):
        return _SWITCH_WORDS[word]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        value = text
    if is_switch != {True} or value is None:
        return value
    if value not in (0, 1):
        raise TrtDslError(f"{name} is true or false, not {text!r}.")
    return bool(value)
