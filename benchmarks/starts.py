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


def starts(name: str, batch: int, folder: Path, baseline: Path | None) -> list[object]:
    model, own = folder / f"{name}.pt", folder / f"{name} {batch}"
    shape = [batch, 3, *[SUITE[name][1]] * 2]
    with ThreadPoolExecutor(1) as beside:  # so that both meet the same load
        former = baseline and beside.submit(start, baseline, own / "former", model, shape)
        cold = start(_ROOT, own / "cache", model, shape, "switch", f"{own}/a.trtdsl")
        warm = beside.submit(start, _ROOT, own / "cache", model, shape, "switch")
        bundled = start(_ROOT, own / "empty", own / "a.trtdsl", shape, "switch")
    firsts = f"{cold['first']:.1f}", f"{former.result()['first']:.1f}" if former else ""
    meanwhile = "{:.1f}, {:.1f}, {:.0f}".format(*cold["meanwhile"])
    again = (f"{each['first'] + each['switch']:.2f}" for each in (warm.result(), bundled))
    return [name, batch, *firsts, f"{cold['switch']:.1f}", meanwhile, *again]


def sizes(name: str, batch: int, folder: Path, baseline: Path | None) -> list[object]:
    def run(way: str, package: Path | None) -> str:
        if package is None:
            return ""
        cache, shape = folder / f"{name} {batch} {way}", [batch, 3, 800, 800]
        facts = start(package, cache, folder / f"{name}.pt", shape, "sizes")
        return "{:.0f} s; {:.1f} and {:.1f} GiB; {:+.0f} MiB".format(*facts["sizes"])

    with ThreadPoolExecutor(2) as both:
        return [name, batch, *both.map(run, ("cache", "former"), (_ROOT, baseline))]


_HEADERS = {
    starts: [
        *("Cold, s", "Baseline's", "Then to its own plan, s"),
        *("Calls meanwhile: median, p99, most, ms", "Warm cache, s", "Bundle, s"),
    ],
    sizes: ["300 sizes; the host's peak in each half; growth on the GPU", "Baseline's"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the networks to time")
    parser.add_argument("--baseline", type=Path, help="a checkout of another release to compare")
    parser.add_argument("--sizes", action="store_true", help="time 300 sizes, once each, instead")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--jobs", type=int, default=1, help="how many cases run at once")
    options = parser.parse_args()
    names, baseline = chosen(options.names), options.baseline and options.baseline.resolve()
    cases = [(name, batch) for batch in options.batches for name in names]
    measure = sizes if options.sizes else starts
    print(f"{machine()}\n\n{markdown(['Network', 'Batch', *_HEADERS[measure]], [])}")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as threads:
        for name in names:
            torch.save(SUITE[name][0](), Path(folder, f"{name}.pt"))
        for row in threads.map(lambda case: measure(*case, Path(folder), baseline), cases):
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
