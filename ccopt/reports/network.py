"""A `Network` on a matplotlib figure."""

from typing import Any

import numpy as np

from ccopt.data.arrays import Floats
from ccopt.reports.blocks import Network
from ccopt.reports.formats import printable, shorten
from ccopt.reports.layout import layout

_NAMED_NODES = 40  # In a larger network, names would hide the lines.
_LINKS = {  # Colour, width in points (0 is thin), and dashes. No two differ by colour alone.
    "plain": ("#a3acb8", 0.0, "-"),
    "dashed": ("#55606e", 1.3, (0, (3, 2))),
    "notice": ("#e08a00", 1.9, "-"),
    "alert": ("#c01f38", 3.2, "-"),
}
_MARKS = (("^", "#2b8550"), ("s", "#1f5fa8"), ("D", "#8a55b5"))
_FONT = 8.5
_CLEARING = {"pad": 0.5, "fc": "white", "lw": 0, "alpha": 0.8}  # A name may lie on a line.


def draw_network(canvas: Any, network: Network) -> list[tuple[Any, str]]:
    """Returns the legend's entries."""
    count = len(network.nodes)
    size = np.array([640.0, 230.0 if count <= 15 else 400.0])  # In points, as all lengths here.
    canvas.set_size_inches(size[0] / 72, (size[1] + 28) / 72)
    axes = canvas.add_axes(
        (0, 0, 1, size[1] / (size[1] + 28)), xlim=(0, size[0]), ylim=(0, size[1])
    )
    axes.set_axis_off()
    points, legend = _points(network, size), []
    thin = float(np.clip(14 / np.sqrt(max(count, 1)), 0.25, 1.4))
    notes: list[tuple[str, Floats, str]] = []
    for links in network.links:
        if len(links.starts):
            colour, width, dashes = _LINKS[links.style]
            starts, ends = points[np.asarray(links.starts)], points[np.asarray(links.ends)]
            x, y = np.stack([starts, ends, np.nan * ends], axis=1).reshape(-1, 2).T
            look = {"color": colour, "lw": width or thin, "ls": dashes, "solid_capstyle": "round"}
            legend.append((axes.plot(x, y, **look)[0], links.label))
            own = zip(links.notes, (starts + ends) / 2, strict=False)
            notes = [*((text, at, colour) for text, at in own), *notes]
    taken = []
    if count <= 500:
        axes.plot(*points.T, "o", ms=3.6 * thin**0.7, mew=0, color="#55606e")
    for rank, (label, places) in enumerate(network.marked):
        if len(places):
            shape, colour = _MARKS[rank % len(_MARKS)]
            look = {"ms": 10 if len(places) < 50 else 5, "mec": "white", "mew": 0.7}
            own_points = points[np.asarray(places)]
            legend.append((axes.plot(*own_points.T, shape, color=colour, **look)[0], label))
            taken += [np.r_[at, 5, 5] for at in own_points[:50]]
    if count <= _NAMED_NODES:
        for name, at in zip(network.nodes, points + np.array([0, 7]), strict=True):
            text = shorten(printable(name), 14)
            axes.text(*at, text, size=_FONT, color="#39424e", ha="center", bbox=_CLEARING)
            taken.append(np.r_[at, 0.3 * _FONT * len(text) + 2, 9])
    taken += [np.r_[at, 7, 7] for _, at, _ in notes]
    for text, at, colour in notes:
        text = shorten(printable(text), 34)
        taken.append(_free_box(at, np.array([0.29 * _FONT * len(text) + 4, 8]), taken, size))
        box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": colour, "lw": 0.7}
        axes.plot(*np.c_[at, taken[-1][:2]], color="#39424e", lw=0.6)
        axes.text(*taken[-1][:2], text, size=_FONT, ha="center", va="center", bbox=box)
    return legend


def _points(network: Network, size: Floats) -> Floats:
    if network.positions is not None:
        points = np.asarray(network.positions, dtype=float)
    else:
        starts, ends = (
            np.concatenate([np.zeros(0), *(getattr(own, end) for own in network.links)]).astype(int)
            for end in ("starts", "ends")
        )
        points = layout(len(network.nodes), starts, ends)
    if not len(points):
        return points
    scales = (size - (90, 44)) / np.maximum(np.ptp(points, axis=0), 1e-9)
    scales = np.minimum(scales, 1.6 * scales.min())  # Some stretching fills the frame.
    return np.asarray((points - (points.min(axis=0) + points.max(axis=0)) / 2) * scales + size / 2)


def _free_box(at: Floats, half: Floats, taken: list[Floats], size: Floats) -> Floats:
    """The centre and half-size of a box near a point, which covers least of the others."""
    angles = np.tile(np.pi * (0.5 + np.arange(12) / 6), 6)
    reach = np.repeat(14 + 16 * np.arange(6), 12)[:, None] + half
    centres = np.clip(at + reach * np.c_[np.cos(angles), np.sin(angles)], half, size - half)
    boxes = np.array(taken)
    overlaps = (half + boxes[:, 2:] - np.abs(centres[:, None] - boxes[:, :2])).clip(0)
    return np.asarray(np.r_[centres[overlaps.prod(axis=2).sum(axis=1).argmin()], half])
