"""Rendering the HTML templates. Every value is escaped."""

import base64
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2

from cumulo.reports.text import escape_unprintable


def render_template(template: str, **values: Any) -> str:
    return _get_environment().get_template(template).render(version=version("cumulo"), **values)


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cumulo.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["printable"] = escape_unprintable
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode("ascii")
    return environment
