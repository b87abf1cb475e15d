"""`trtdsl extract`."""

from pathlib import Path
from typing import Annotated

import typer

from trtdsl.cli import options as o
from trtdsl.cli.protection import Inputs
from trtdsl.cli.sources import stem_of
from trtdsl.graph.saving import encode_graph, is_saved_network, load_graph
from trtdsl.weights import load_weights


def extract(
    checkpoint: Path,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default NAME.safetensors, here.")
    ] = None,
    entry: o.Entry = None,
) -> None:
    output = output or Path(f"{stem_of(str(checkpoint))}.safetensors")
    with Inputs(checkpoint).reading(output):
        is_network = is_saved_network(checkpoint)
        source = encode_graph(load_graph(checkpoint)[0])[1] if is_network else checkpoint
        weights = load_weights(source, entry=entry)
    weights.save(output)
    print(f"Wrote {len(weights)} tensors to {output} ({output.stat().st_size / 1e6:.1f} MB).")
