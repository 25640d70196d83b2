"""The last release, for benchmarks that compare with it.

Run a script against it with `PYTHONPATH=$(python benchmarks/released.py)`.
"""

import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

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


if __name__ == "__main__":
    print(released_source())
