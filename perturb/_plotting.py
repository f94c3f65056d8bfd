"""The look that all plots share. matplotlib is slow to load, so it waits for the first plot."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, GREY = "#CC79A7", "#56B4E9", "#666666"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)
MARKERS = ("o", "s", "^", "D", "v", "P")  # so that series also differ in grey print

WIDTH, HEIGHT = 6.4, 4.0
SUMMARY_WIDTH, SUMMARY_HEIGHT = 4.8, 2.7  # a narrow figure's text stays legible on a phone
_PIXELS_ACROSS = 832
MAX_FEATURES = 15  # in a ranking


def new_axes(height: float = HEIGHT, width: float = WIDTH) -> Axes:
    """Axes on a figure that pyplot does not track, for saving."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=_PIXELS_ACROSS / width, layout="constrained")
    return _tidy(figure.subplots())


def draw(plot: Callable[..., object], ax: Axes | None, *data: Any, **options: Any) -> Axes:
    """Call ``plot(ax, *data, **options)``, on a new pyplot figure if `ax` is None."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = _tidy(plt.figure(figsize=(WIDTH, HEIGHT), layout="constrained").subplots())
    plot(ax, *data, **options)
    return ax


def _tidy(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#E6E6E6", linewidth=0.7)
    ax.set_axisbelow(True)
    return ax


def percent() -> Callable[[float, object], str]:
    """Tick labels that show fractions as percentages."""
    return lambda value, _: f"{round(100 * value, 6):zg}%".replace("-", "−")


def literal(text: object, longest: int = 40) -> str:
    """A user's text as a label that matplotlib will not read as mathematics."""
    line = " ".join(str(text).split())
    if len(line) > longest:
        line = line[: longest - 1] + "…"
    return line.replace("$", r"\$")
