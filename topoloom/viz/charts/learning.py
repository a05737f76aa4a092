"""Learning curves: figures of a training job, against the number of updates."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from topoloom.files import PathLike, write_atomically

Curve = Sequence[tuple[int, float]]
"""(update, value) points, in order."""


def draw_learning_curves(panels: Mapping[str, Mapping[str, Curve]], path: PathLike) -> Path:
    """Write an SVG with a panel for each title and a line for each name. Empty ones are hidden."""
    figure = Figure(figsize=(11, 3), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, curves) in zip(row, panels.items(), strict=True):
        for name, curve in curves.items():
            if curve:
                axes.plot(*zip(*curve, strict=True), label=name)
        axes.set(title=title, xlabel="update", visible=bool(axes.lines))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if len(axes.lines) > 1:
            axes.legend()
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return write_atomically(path, image.getvalue())
