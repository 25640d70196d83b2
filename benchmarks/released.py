"""The last release, for benchmarks that compare with it.

Run a script against it with `PYTHONPATH=$(python benchmarks/released.py)`.
"""

import io
import multiprocessing
import subprocess
import sys
import tarfile
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

COMMIT = "e109374"
ITS_OWN_NEEDS = "formulaic==1.2.*", "interface-meta", "wrapt", "narwhals"
REPOSITORY = Path(__file__).resolve().parents[1]


def released_source() -> Path:
    """The release's `src`, with the packages that only it needs. It stays, to keep its kernels."""
    folder = Path.home() / ".cache" / "bayesift" / COMMIT
    if not folder.exists():
        command = ["git", "archive", COMMIT, "src"]
        archive = subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE).stdout
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(Path(scratch, COMMIT), filter="data")
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
            subprocess.run([*install, Path(scratch, COMMIT, "src"), *ITS_OWN_NEEDS], check=True)
            Path(scratch, COMMIT).rename(folder)  # An interrupted run leaves no half of a copy.
    return folder / "src"


def worker(source):
    """A process that imports bayesift from this folder."""
    sys.path.insert(0, str(source))
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    assert pool.submit(imported_from).result() == source
    sys.path.pop(0)
    return pool


def imported_from():
    import bayesift as bs

    warnings.simplefilter("ignore")
    return Path(bs.__file__).parents[1]


def alternately(steps, budget=2):
    """The least time of each. Taking turns spreads the machine's moods evenly."""
    rounds = [[step() for step in steps]]  # This one may compile.
    while len(rounds) < 3 or (len(rounds) < 30 and np.sum(rounds[1:]) < budget):
        rounds.append([step() for step in steps])
    return np.min(rounds, axis=0)


def ask(pool, *job):
    return pool.submit(*job).result()


@contextmanager
def both_versions():
    """A process with the release, and one with this source."""
    with worker(released_source()) as old, worker(REPOSITORY / "src") as new:
        yield old, new


if __name__ == "__main__":
    print(released_source())
