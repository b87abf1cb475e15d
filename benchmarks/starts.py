"""From a file to the first result, and on to full speed: python -m benchmarks.starts [NAME ...]

Each start is a new process, running benchmarks/start.py. Imports are left out of the times.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from benchmarks.suite import SUITE, chosen
from benchmarks.turns import machine, markdown

_ROOT = Path(__file__).parents[1]


def start(package: Path, cache: Path, model: Path, shape: list[int], *steps: str) -> Any:
    paths = os.pathsep.join(filter(None, [str(package), os.environ.get("PYTHONPATH")]))
    caches = {"TRTDSL_CACHE": str(cache), "CUDA_CACHE_PATH": f"{cache}.cuda"}
    command = [sys.executable, _ROOT / "benchmarks/start.py", model, json.dumps(shape), *steps]
    printed = subprocess.check_output(command, env=os.environ | caches | {"PYTHONPATH": paths})
    return json.loads(printed)


def row(name: str, batch: int, folder: Path, baseline: Path | None, sizes: bool) -> list[str]:
    model, own = folder / f"{name}.pt", folder / f"{name} {batch}"
    shape, more = [batch, 3, *[SUITE[name][1]] * 2], ["sizes"] * (sizes and batch == 1)
    with ThreadPoolExecutor(1) as beside:  # so that both meet the same load
        former = baseline and beside.submit(start, baseline, own / "former", model, shape, *more)
        cold = start(_ROOT, own / "cache", model, shape, *more, "switch", f"{own}/a.trtdsl")
    warm = start(_ROOT, own / "cache", model, shape, "switch")
    bundled = start(_ROOT, own / "empty", own / "a.trtdsl", shape, "switch")
    old = former.result() if former else {}
    cells = [name, str(batch), f"{cold['first']:.1f}", f"{old['first']:.1f}" if old else ""]
    cells += [f"{cold['switch']:.1f}", "{:.1f}, {:.1f}, {:.0f}".format(*cold["meanwhile"])]
    cells += [f"{each['first'] + each['switch']:.2f}" for each in (warm, bundled)]
    cells += [
        "{:.1f} s, {:+.0f}, {:+.0f}".format(*x["sizes"]) if "sizes" in x else ""
        for x in (cold, old)
    ]
    print(*cells, sep=" | ", file=sys.stderr, flush=True)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the networks to time")
    parser.add_argument("--baseline", type=Path, help="a checkout of another release to compare")
    parser.add_argument("--sizes", action="store_true", help="run 300 sizes too, at batch 1")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--jobs", type=int, default=1, help="how many cases run at once")
    options = parser.parse_args()
    names, baseline = chosen(options.names), options.baseline and options.baseline.resolve()
    cases = [(name, batch) for batch in options.batches for name in names]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as threads:
        for name in names:
            torch.save(SUITE[name][0](), Path(folder, f"{name}.pt"))
        rows = threads.map(lambda case: row(*case, Path(folder), baseline, options.sizes), cases)
        header = ["Network", "Batch", "Cold, s", "Baseline's", "Then to its own plan, s"]
        header += ["Calls meanwhile: median, p99, most, ms", "Warm cache, s", "Bundle, s"]
        header += ["300 sizes, and MiB more on the host and GPU in their second half", "Baseline's"]
        print(f"{machine()}\n\n{markdown(header, list(rows))}")


if __name__ == "__main__":
    main()
