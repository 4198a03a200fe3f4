"""What the report and the dashboard share: templates, and writing a page safely."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from gemmbench.analysis.naming import row_id, time_text
from gemmbench.core.dtypes import CANONICAL
from gemmbench.core.fields import FALSE, TRUE
from gemmbench.core.files import is_page, not_ours, write_atomically
from gemmbench.core.problem import FIELDS
from gemmbench.render.wording import date_text, winners_text
from gemmbench.store.table import PROBLEM_COLUMNS, Row


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("gemmbench.render")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.globals |= {
        function.__name__: function for function in (date_text, time_text, winners_text, row_id)
    }
    templates.globals["vocabulary"] = _vocabulary()
    return templates


def _vocabulary() -> dict[str, Any]:
    """The other spellings that `--filter` takes for columns and values, so that a page's filter does too."""
    truths = dict.fromkeys(TRUE, "true") | dict.fromkeys(FALSE, "false")
    values = {name: truths for name, field in FIELDS.items() if field.kind is bool}
    return {
        "columns": {field.key: name for name, field in FIELDS.items()},
        "values": values | {"dtype": CANONICAL, "out_dtype": CANONICAL, "sparsity": {"none": "dense"}},
    }


def filter_columns(row: Row) -> dict[str, Any]:
    return {name: row[name] for name in ("suite", *PROBLEM_COLUMNS)}


def check_replaceable(path: Path) -> None:
    if os.path.lexists(path) and not is_page(path):
        raise not_ours(path, "page")


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


def write_page(path: Path, template: str, **values: Any) -> Path:
    check_replaceable(path)
    write_atomically({path: render(template, **values)})
    return path
