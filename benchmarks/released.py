"""The last release, for benchmarks that compare with it.

Run a script against it with `PYTHONPATH=$(python benchmarks/released.py)`.
"""

import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

COMMIT = "e109374"
REPOSITORY = Path(__file__).resolve().parents[1]


def released_source() -> Path:
    """The release's `src` folder. It is unpacked once, so that it keeps its compiled kernels."""
    folder = Path.home() / ".cache" / "bayesift" / COMMIT
    if not folder.exists():
        command = ["git", "archive", COMMIT, "src"]
        archive = subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE).stdout
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(Path(scratch, COMMIT), filter="data")
            Path(scratch, COMMIT).rename(folder)  # An interrupted run leaves no half of a copy.
    return folder / "src"


if __name__ == "__main__":
    print(released_source())
