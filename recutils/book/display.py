"""Markdown, tables and figures that render alike in Jupyter, Colab and the site, and checks."""

import inspect
import logging
import re
import sys
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown, display

from recutils.evaluation.metrics import Interval
from recutils.evaluation.plots import COLORS

STYLE = {
    # An opaque white background keeps a figure readable in light and dark themes alike.
    "figure.facecolor": "white",
    "figure.figsize": (7, 3.4),
    "figure.dpi": 130,
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "axes.prop_cycle": plt.cycler(color=list(COLORS.values())),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": COLORS["gray"],
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecef",
    "legend.frameon": False,
}

_checks_enabled = False


def configure_notebook(*datasets: str, checks: bool) -> None:
    """Set the plot style, announce simulated data, and enable or disable :func:`check_claim`.

    ``checks`` is whether the parameters are the chapter's defaults, which its prose describes.
    """
    global _checks_enabled
    is_simulated = any(str(name).startswith("simulated") for name in datasets)
    _checks_enabled = checks and not is_simulated
    plt.close(plt.figure())  # loads the notebook's backend now, so it cannot reset rcParams later
    plt.rcParams.update(STYLE)  # type: ignore[arg-type]
    # Log messages such as "Dropped 73 rows" belong in the chapter, and stderr renders as an error.
    logger = logging.getLogger("recutils")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
    if is_simulated:
        show_markdown(
            "> **This run uses simulated data.** It shows that the code works, and is no finding."
        )


def check_claim(condition: Any, claim: str) -> None:
    """Raise if ``condition``, which tests a ``claim`` in the prose, is false on default data."""
    if _checks_enabled and not condition:
        raise AssertionError(f"This claim in the chapter no longer holds: {claim}")


def show_markdown(text: str) -> None:
    """Display ``text`` as prose. Pass values from data through :func:`escape_markdown`."""
    display(Markdown(inspect.cleandoc(text)))


def escape_markdown(text: object) -> str:
    """Return Markdown that renders ``text`` literally, on one line."""
    return re.sub(r"([\\`*_{}\[\]<>&$#|~!])", r"\\\1", " ".join(str(text).split()))


def describe_difference(difference: Interval) -> str:
    """Return the words that complete "A is ... B", given A's error minus B's."""
    if difference.high < 0:
        return "better than"
    return "worse than" if difference.low > 0 else "not clearly different from"


def show_table(frame: pd.DataFrame, digits: int = 3, index: bool = True) -> None:
    """Display all of ``frame`` with ``digits`` decimals. HTML and math in it are not rendered."""
    flat = pd.DataFrame(frame).rename_axis(columns=None)
    if index and flat.columns.nlevels == 1 and all(flat.index.names):
        flat, index = flat.reset_index(), False  # avoids a header row for the index name
    html = flat.to_html(
        float_format=f"{{:.{digits}f}}".format,
        index=index,
        border=0,
        na_rep="",
        classes="tex2jax_ignore mathjax_ignore",
    )
    display({"text/html": html}, raw=True)


def show_figure(description: str) -> None:
    """Display the current figure, with ``description`` as its alt text."""
    figure = plt.gcf()
    display(figure, metadata={"image/png": {"alt": description}})
    plt.close(figure)


def show_source(*definitions: Any) -> None:
    """Display the source code of these classes or functions."""
    source = "\n\n".join(inspect.getsource(definition) for definition in definitions)
    display(Markdown(f"````python\n{source}````"))
