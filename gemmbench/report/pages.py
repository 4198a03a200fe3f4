"""What the report and the dashboard share: templates, and writing a page safely."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from gemmbench.files import is_page, not_ours, write_atomically


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("gemmbench.report")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def check_replaceable(path: Path) -> None:
    if os.path.lexists(path) and not is_page(path):
        raise not_ours(path, "page")


def write_page(path: Path, template: str, **values: Any) -> Path:
    check_replaceable(path)
    write_atomically({path: _templates().get_template(template).render(values)})
    return path
