"""Benchmark figures as Markdown tables, on the terminal and in docs/benchmarks.md."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

import featpress as fp

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
COLUMNS = ["Work", "featpress", "Peer", "Result", "Note"]


@dataclass
class Figure:
    area: str
    work: str
    ours: str
    peer: str
    value: float
    unit: str
    at_least: float | None
    at_most: float | None
    note: str

    def get_cells(self):
        """The values of `COLUMNS`."""
        return [self.work, self.ours, self.peer, format_number(self.value) + self.unit, self.note]

    def format_target(self):
        if self.at_least is None and self.at_most is None:
            return ""
        if self.at_most is None:
            relation, bound, is_met = "≥", self.at_least, self.value >= self.at_least
        else:
            relation, bound, is_met = "≤", self.at_most, self.value <= self.at_most
        return f"{relation} {bound:g}{self.unit}{'' if is_met else ' **missed**'}"


def format_number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_seconds(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{format_number(seconds / scale)} {unit}"
    return f"{format_number(seconds / 1e-9)} ns"


def describe_machine():
    kernels = [
        f"{Path(pool['filepath']).parent.name} on {pool.get('architecture')}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    ]
    return f"featpress on {fp.instruction_set()}; BLAS: {', '.join(kernels)}"


def table(figures):
    """The table for the terminal, which has the targets too."""
    rows = [[*figure.get_cells(), figure.format_target()] for figure in figures]
    return markdown([*COLUMNS, "Target"], rows)


def rewrite(page, name, change):
    """Pass the text between a page's `<!-- name -->` and `<!-- end -->` through `change`."""
    text = page.read_text()
    found = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
    page.write_text(text[: found.start(1)] + change(found[1]) + text[found.end(1) :])


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def update_rows(name, header, rows, key_length=1):
    """Adds `rows` to the page's table `name`, or replaces those with the same leading cells."""

    def change(text):
        saved = [list(map(str.strip, line.split("|")[1:-1])) for line in text.splitlines()[2:]]
        latest = {tuple(cells[:key_length]): cells for cells in [*saved, *rows]}
        return markdown(header, latest.values())

    rewrite(PAGE, name, change)


def save(figures):
    """Rewrites each figure's row in its area's table."""
    for figure in figures:
        update_rows(figure.area, COLUMNS, [figure.get_cells()])


def panels(*labels):
    """A figure, and its axes side by side: one for each (x label, y label)."""
    from matplotlib.figure import Figure as Plot

    figure = Plot((4.6 * len(labels), 3.5), layout="constrained")
    row = figure.subplots(1, len(labels), squeeze=False)[0]
    for axes, (x, y) in zip(row, labels, strict=True):
        axes.set(xlabel=x, ylabel=y)
        axes.grid(alpha=0.3)
    return figure, row


def mean_and_spread(values, digits=1):
    return f"{np.mean(values):,.{digits}f} ± {np.std(values):,.{digits}f}"
