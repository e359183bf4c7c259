"""A report as one HTML page. The template escapes every string."""

import base64
import re
from collections.abc import Sequence
from html import escape
from itertools import groupby
from typing import Any

import jinja2
from markupsafe import Markup

from ccopt.reports.blocks import Figure, Network, Section, Table
from ccopt.reports.formats import cell, is_numeric, printable
from ccopt.reports.plots import draw


def render_page(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ccopt.reports", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(runs=_runs, image=_image, cell=cell, numeric=_numeric_columns)
    environment.filters.update(powers=_powers, prose=_prose)
    template = environment.get_template("report.html")
    parts = [
        (is_first, list(run)) for is_first, run in groupby(sections, lambda s: s.is_first_page)
    ]
    return template.render(title=title, subtitle=subtitle, parts=parts)


def _runs(section: Section) -> list[tuple[str, list[Any]]]:
    """Neighbouring blocks of one kind, so that figures can share a grid."""
    return [(kind.__name__, list(run)) for kind, run in groupby(section.blocks, type)]


def _image(figure: Figure | Network) -> str:
    """As an image, an SVG shares no ids or styles with the page, and can run nothing."""
    return "data:image/svg+xml;base64," + base64.b64encode(draw(figure)).decode()


def _powers(text: str) -> Markup:
    """Escaped text, with the exponent of the radius rule raised."""
    raised = r"×&nbsp;<i>n</i><sup>−\1</sup>"
    return Markup(re.sub(r"× n\^-(\d+(?:\.\d+)?|exponent)", raised, escape(printable(text))))


def _prose(text: str) -> Markup:
    """The same, with the code that a message quotes in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<samp>\1</samp>", str(_powers(text))))


def _numeric_columns(table: Table) -> list[bool]:
    return [is_numeric([cell(row[k]) for row in table.rows]) for k in range(len(table.columns))]
