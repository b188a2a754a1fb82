"""Block diagrams of models, in the book's colors."""

from itertools import pairwise
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.colors import to_rgb
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from recutils.evaluation.plots import COLORS


class Diagram:
    """A canvas measured in inches from its lower left corner. Text may hold ``$math$``."""

    def __init__(self, width: float = 7.0, height: float = 3.0) -> None:
        self.ax = plt.figure(figsize=(width, height), layout="none").add_axes((0, 0, 1, 1))
        self.ax.set(xlim=(0, width), ylim=(0, height))
        self.ax.set_axis_off()

    def add_box(
        self,
        x: float,
        y: float,
        text: str,
        color: str = "gray",
        width: float = 1.3,
        height: float = 0.45,
    ) -> FancyBboxPatch:
        """Draw a labeled box centered on ``(x, y)``, and return it for :meth:`add_arrow`."""
        red, green, blue = (0.88 + 0.12 * channel for channel in to_rgb(COLORS[color]))
        box = FancyBboxPatch(
            (x - width / 2, y - height / 2),
            width,
            height,
            boxstyle="round,pad=0,rounding_size=0.06",
            facecolor=(red, green, blue),
            edgecolor=COLORS[color],
            linewidth=1.2,
        )
        self.ax.add_patch(box)
        self.add_text(x, y, text)
        return box

    def add_arrow(self, *boxes: FancyBboxPatch) -> None:
        """Connect each box to the next, edge to edge."""
        for source, target in pairwise(boxes):
            arrow = FancyArrowPatch(
                _get_center(source),
                _get_center(target),
                patchA=source,
                patchB=target,
                arrowstyle="-|>",
                mutation_scale=11,
                color=COLORS["gray"],
            )
            self.ax.add_patch(arrow)

    def add_text(
        self, x: float, y: float, text: str, color: str = "black", size: float = 9.5, **style: Any
    ) -> None:
        """Write ``text`` centered on ``(x, y)``."""
        style = {"ha": "center", "va": "center"} | style
        self.ax.text(x, y, text, color=COLORS[color], fontsize=size, **style)


def _get_center(box: FancyBboxPatch) -> tuple[float, float]:
    return box.get_x() + box.get_width() / 2, box.get_y() + box.get_height() / 2
