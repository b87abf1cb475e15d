"""The memory that a benchmark's process holds. It needs Linux and nvidia-smi."""

import csv
import os
import subprocess
from pathlib import Path


def memory() -> tuple[float, float]:
    """The MiB that this process has on the host, and on the GPU."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    by_process = dict(csv.reader(subprocess.check_output(query, text=True).splitlines()))
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20, float(by_process[str(os.getpid())])
