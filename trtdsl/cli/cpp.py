"""`trtdsl cpp`."""

from pathlib import Path

from trtdsl.cli import options as o
from trtdsl.deploy.cpp import write_project
from trtdsl.engine import load_engine


def cpp(
    engine: Path, folder: Path, frame_options: o.FrameOptions = None, libraries: o.Libraries = None
) -> None:
    settings = o.parse_frame_options(frame_options)
    recipe = write_project(load_engine(engine, specialize=False), folder, settings)
    print(f"Wrote {folder}, whose README.md says how to build it.")
    print(f"Preprocessing: {recipe.preprocessing}")
