"""What the benchmarks share."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np


def timed(function, repeats=1):
    """The least seconds that `function` took, and its last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def processor():
    """Its name, its cores, and the instructions for which the kernels are compiled."""
    from llvmlite.binding import get_host_cpu_name

    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    name = found[1] if found else platform.processor() or platform.machine()
    target = os.environ.get("NUMBA_CPU_NAME") or get_host_cpu_name()
    return f"{name}, {os.cpu_count()} cores, compiled for {target}"


def print_table(header, rows):
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def r_peer(package, job, X, y, seed=0):
    """Seconds and inclusion probabilities from peers.R, or None if the package is missing."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        np.savetxt(path, np.column_stack([y, X]), delimiter=",")
        script = Path(__file__).with_name("peers.R")
        command = ["Rscript", script, package, job, path, str(seed)]
        done = shutil.which("Rscript") and subprocess.run(command, capture_output=True, text=True)
    if not done or done.returncode == 3:
        return None
    if done.returncode:
        raise RuntimeError(f"{package} failed: {done.stderr}")
    seconds, *inclusion = map(float, done.stdout.splitlines()[-1].split())
    return seconds, np.array(inclusion)
