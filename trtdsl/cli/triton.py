"""`trtdsl triton`."""

from pathlib import Path
from typing import Annotated

import typer

from trtdsl.deploy.triton import export_triton
from trtdsl.engine import load_engine


def triton(
    engine: Path,
    repository: Path,
    name: Annotated[str | None, typer.Option(help="By default the engine file's.")] = None,
) -> None:
    print(f"Wrote {export_triton(load_engine(engine), repository, name or engine.stem)}.")
