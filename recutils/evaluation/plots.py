"""Plots of a comparison, and the color palette that the book shares."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

#: Distinguishable with the common kinds of color blindness, and dark enough for text on white.
COLORS = {
    "blue": "#0b6fb0",
    "orange": "#c8500a",
    "green": "#00835f",
    "purple": "#9a4f96",
    "gold": "#a87900",
    "gray": "#5f6770",
    "sky": "#4aa3d8",
    "black": "#1c2128",
}
MARKERS = "osD^vP*X"


def plot_differences(table: pd.DataFrame, metric: str, baseline: str, ax: Axes | None) -> Axes:
    """Plot each model's difference and interval, in gray if the interval includes zero."""
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 1.1 + 0.36 * len(table)), layout="constrained")
    for index, (_, row) in enumerate(table.iterrows()):
        color = COLORS["blue" if row["high"] < 0 else "orange" if row["low"] > 0 else "gray"]
        ax.hlines(index, row["low"], row["high"], color=color, linewidth=2.2)
        ax.plot(row["difference"], index, "o", color=color, markersize=6)
    ax.axvline(0, color=COLORS["gray"], linewidth=1, linestyle="--")
    ax.set_yticks(range(len(table)), [_escape_mathtext(name) for name in table.index])
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.set_xlabel(f"{_format_axis_label(metric, baseline)} (95% interval; left is better)")
    if metric in table:
        value_axis = ax.secondary_yaxis("right", ylabel=f"test {metric.upper()}")
        value_axis.set_yticks(range(len(table)), [f"{value:.3f}" for value in table[metric]])
        value_axis.tick_params(length=0)
        value_axis.spines["right"].set_visible(False)
    return ax


def plot_history(
    table: pd.DataFrame, metric: str, baseline: str, side: str, ax: Axes | None
) -> Axes:
    """Plot each model's difference from the baseline against the history length."""
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
    model_count = table["model"].nunique()
    for index, (model, rows) in enumerate(table.groupby("model", sort=False)):
        ax.errorbar(
            np.arange(len(rows)) + 0.09 * (index - (model_count - 1) / 2),
            rows["difference"],
            (rows["high"] - rows["low"]) / 2,
            marker=MARKERS[index % len(MARKERS)],
            markersize=5,
            linewidth=1.3,
            label=_escape_mathtext(model),
        )
    ax.axhline(0, color=COLORS["gray"], linewidth=1, linestyle="--")
    bins = table["history"].unique()
    ax.set_xticks(range(len(bins)), bins)
    ax.set_xlabel(f"training ratings of the {side}")
    ax.set_ylabel(f"{_format_axis_label(metric, baseline)}\n(lower is better)")
    ax.legend()
    return ax


def _format_axis_label(metric: str, baseline: str) -> str:
    return f"{metric.upper()} minus that of {_escape_mathtext(baseline)}"


def _escape_mathtext(name: object) -> str:
    return str(name).replace("$", r"\$")
