"""The arguments and options that several subcommands share."""

import ast
import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from trtdsl.errors import TrtDslError
from trtdsl.graph.spec import Precision
from trtdsl.plugins import load_library
from trtdsl.program.shapes import Range, Shapes


def _load_libraries(paths: list[Path] | None) -> None:
    for path in paths or ():
        load_library(path)


Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A checkpoint, a saved network, a bundle, or FILE.py[:FUNCTION].",
    ),
]
WeightsFile = Annotated[
    Path | None, typer.Option("--weights", help="The checkpoint for a model in a Python file.")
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
        "--set", metavar="NAME=VALUE", help="An option of the model, such as align_corners=False."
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


def parse_options(texts: list[str] | None) -> dict[str, Any]:
    """Values are Python literals, or else text."""
    options = {}
    for text in texts or ():
        name, is_given, value = text.partition("=")
        if not is_given:
            raise TrtDslError(f"An option is given as NAME=VALUE, not {text!r}.")
        literal = value.capitalize() if value in ("true", "false") else value
        try:
            options[name.replace("-", "_")] = ast.literal_eval(literal)
        except (ValueError, SyntaxError):
            options[name.replace("-", "_")] = value
    return options


def check_output(output: Path, *inputs: str | Path | None) -> Path:
    """Refuse to write over what is being read."""
    for source in filter(None, inputs):
        if output.exists() and os.path.exists(source) and output.samefile(source):
            raise TrtDslError(f"{output} is also the input. Give another --output.")
    return output
