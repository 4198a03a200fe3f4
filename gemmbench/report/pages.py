"""What the report and the dashboard share: templates, and writing a page safely."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from gemmbench.errors import GemmbenchError, InputError

_MARK = b'<meta name="generator" content="gemmbench">'


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("gemmbench.report")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def write_page(path: Path, template: str, **values: Any) -> Path:
    """A page replaces only an earlier page of gemmbench's, and is never seen half written."""
    text = _templates().get_template(template).render(values)
    draft = path.with_name(f".{path.name}.new")
    try:
        if os.path.exists(path):
            with path.open("rb") as old:
                if _MARK not in old.read(1024):
                    raise InputError(f"{path} exists and is not a gemmbench page; choose another --out")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8", errors="replace")
        draft.replace(path)
    except OSError as error:
        raise GemmbenchError(f"cannot write {path}: {error.strerror}") from None
    return path
