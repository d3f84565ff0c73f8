"""Filling the HTML templates. All that goes in is escaped, and a page loads nothing from elsewhere."""

from functools import cache
from typing import Any

import jinja2

from mobilepack.sizing.units import readable


def _figure(value: float) -> str:
    return (
        f"{value:.3g}"
        if value == 0 or 0.01 <= abs(value) < 1000
        else f"{value:.1e}".replace("e-0", "e-").replace(".0e", "e")
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mobilepack.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(size=readable, figure=_figure, percent=lambda share: f"{100 * share:.2f}%")
    return environment


def render(template: str, **values: Any) -> bytes:
    # File names that are not valid text reach here as lone surrogates.
    return _environment().get_template(template).render(values).encode(errors="backslashreplace")
