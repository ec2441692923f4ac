"""All pictures share one look. The colours are Okabe and Ito's, for colour-blind readers."""

from html import escape

from plotly.graph_objects import Figure

BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#999999", "#222222"
BROWN, VIOLET, OLIVE, MINT, CRIMSON = "#8C6D31", "#5E4FA2", "#B8B000", "#7FD1B9", "#B2182B"
SERIES_COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY, BROWN, VIOLET, OLIVE, MINT, CRIMSON)
RESOURCE_LOOKS = {
    "gpu": ("GPU", BLUE),
    "host": ("RAM and CPU", ORANGE),
    "link": ("links and hand-overs", GREEN),
    "shared": ("shared memory", RED),
    "nvme": ("drive", PURPLE),
    "sampling": ("sampling", GREY),
}
KIND_COLOURS = {"gpu": BLUE, "unified": SKY, "offloaded": ORANGE, "cpu": GREEN, "overflowing": RED}


def text(name: str) -> str:
    """plotly reads markup in its labels, so users' names are escaped."""
    return escape(name, quote=False)


def styled(figure: Figure, title: str, height: int = 420) -> Figure:
    figure.update_yaxes(ticklabelstandoff=6)
    return figure.update_layout(
        template="plotly_white",
        title={"text": text(title), "font": {"size": 15}, "x": 0.01},
        height=height,
        margin={"l": 60, "r": 20, "t": 50, "b": 50},
        legend={"traceorder": "normal"},
    )
