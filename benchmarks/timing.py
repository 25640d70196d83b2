"""What the benchmarks share."""

import argparse
import os
import platform
import re
import time
import warnings
from pathlib import Path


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


def run_parts(doc, *parts):
    """Runs the functions that the command line names, or else all of them."""
    from bayesift import BayesiftWarning

    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(named))
    names = parser.parse_args().parts or named
    if unknown := set(names) - set(named):
        parser.error(f"no such part: {', '.join(unknown)}")
    warnings.simplefilter("ignore", BayesiftWarning)
    print(processor(), flush=True)
    for name in names:
        named[name]()
