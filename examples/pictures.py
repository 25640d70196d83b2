"""What the examples share: where their pictures go, and how they are saved."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image


def panels(columns, height=3.2):
    return plt.subplots(1, columns, figsize=(9, height), layout="constrained")[1]


def save(ax, name):
    """To the folder named on the command line, or else to docs/images."""
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs" / "images"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.png"
    ax.figure.savefig(path, dpi=100)
    plt.close(ax.figure)
    # A palette makes the file a third of the size.
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)
