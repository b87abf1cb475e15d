"""The memory that a benchmark's process holds. It needs nvidia-smi."""

import csv
import os
import subprocess

import psutil


def memory() -> tuple[float, float]:
    """The MiB that this process has on the host, and on the GPU."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    by_process = dict(csv.reader(subprocess.check_output(query, text=True).splitlines()))
    return psutil.Process().memory_info().rss / 2**20, float(by_process[str(os.getpid())])
