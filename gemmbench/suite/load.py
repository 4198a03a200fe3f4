"""From a name, a file or a few flags to an expanded suite."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gemmbench.core.dtypes import DTYPES
from gemmbench.core.errors import InputError, unknown
from gemmbench.core.problem import OPTIONS, Problem
from gemmbench.suite.document import Document, Place, read_text
from gemmbench.suite.model import MAX_PINNED_ROWS, Case, Suite, expand_sweep, sweep_size
from gemmbench.suite.schema import AXES, SUITE_FORMAT, KeyProblem, Options, Shape, SuiteFile, split_shape
from gemmbench.suite.steps import CaseKey, Use, Variant, model_steps

MAX_ENTRIES = 15_000
LIMITS = {"problems": 100_000, "groups in all": 2_000_000, "rows of pinned configs": MAX_PINNED_ROWS}

SuiteLike = str | os.PathLike[str] | Suite | Problem


def shipped_suites() -> dict[str, Path]:
    folder = Path(__file__).with_name("shipped")  # in a checkout, a link to suites/
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_suite(source: SuiteLike | Sequence[SuiteLike]) -> Suite:
    """Load a YAML file or a shipped suite's name, or join several; problems make a suite of their own."""
    if isinstance(source, Suite):
        return source
    if isinstance(source, Problem):
        return Suite.of([source])
    if not isinstance(source, str | os.PathLike):
        problems = [item for item in source if isinstance(item, Problem)]
        suites = [load_suite(item) for item in source if not isinstance(item, Problem)]
        if not (problems or suites):
            raise InputError("name at least one suite or problem")
        return Suite.join(suites + ([Suite.of(problems)] if problems else []))
    path, shipped = Path(source), shipped_suites()
    if str(source) in shipped and not path.is_file():
        path = shipped[str(source)]
    elif not os.path.exists(path):
        raise InputError(f"{source}: no such file, and {unknown('shipped suite', path.stem, shipped)}")
    if path.suffix.lower() in (".csv", ".tsv", ".log", ".gz"):
        raise InputError(
            f"{source} is not a YAML suite; make one from it with: gemmbench import {source} -o suite.yaml"
        )
    return parse_suite(read_text(path), str(path), path.stem)


def parse_suite(text: str, source: str = "<suite>", default_name: str = "custom") -> Suite:
    document = Document(text, source)
    top = document.data if isinstance(document.data, dict) else {}
    version, entries = top.get("format_version"), top.get("shapes")
    if isinstance(version, str) and version.isdecimal() and version not in map(str, range(SUITE_FORMAT + 1)):
        raise document.error(("format_version",), f"suite format {version} needs a newer gemmbench")
    if isinstance(entries, list) and len(entries) > MAX_ENTRIES:
        message = f"more than the limit of {MAX_ENTRIES:,} entries; use lists for m, n and k"
        raise document.error(("shapes",), message)
    try:
        file = SuiteFile.model_validate(document.data)
    except ValidationError as error:
        raise document.error(*_explain(error)) from None
    name = file.name or " ".join(default_name.split())
    defaults = {key: getattr(file, key) for key in Options.model_fields}
    shapes = [
        s.model_copy(update={k: v for k, v in defaults.items() if k not in s.model_fields_set})
        for s in file.shapes
    ]
    cases: dict[CaseKey, Case] = {}
    uses: list[Use] = []
    first_tokens: dict[CaseKey, int | None] = {}
    try:
        sizes = Counter[str]()
        for index, shape in enumerate(shapes):  # noqa: B007
            _check_size(shape, sizes)
        for index, shape in enumerate(shapes):
            variants: dict[CaseKey, Variant] = {}
            for case, tokens, variant in _expand(shape, name):
                key = (name, case.label, case.problem)
                # Alternatives can come to the same problem, as bf16 does with and without quantize.
                same_variant = variants.setdefault(key, variant) == variant
                same_step = first_tokens.setdefault(key, tokens) == tokens and same_variant
                cases[key] = _merge(cases[key], case, same_step) if key in cases else case
                uses.append(Use(index, key, case.count, tokens, variant, shape.step_dtypes))
    except InputError as error:
        raise document.error(("shapes", index), str(error)) from None
    counted = any("count" in part.model_fields_set for part in (file, *file.shapes))
    return Suite(name, tuple(cases.values()), model_steps(uses) if counted else ())


def cases_of_entry(entry: Any) -> list[tuple[Case, int | None]]:
    """The cases and token counts of one entry of `shapes`, given as text, lists and mappings."""
    try:
        shape = Shape.model_validate(entry)
    except ValidationError as error:
        raise InputError(_explain(error)[1]) from None
    _check_size(shape, Counter())
    return [(case, tokens) for case, tokens, _ in _expand(shape, "custom")]


def suite_from_flags(shapes: Sequence[str], **options: Any) -> Suite:
    """The suite that `--shape`, `--dtype` and the like describe."""
    lists = ([size.strip("[] ").split(",") for size in split_shape(text)] for text in shapes)
    entries = (dict(zip("mnk", sizes, strict=True)) | options for sizes in lists)
    return Suite.of(case.problem for entry in entries for case, _ in cases_of_entry(entry))


def _explain(errors: ValidationError) -> tuple[Place, str]:
    error = errors.errors(include_url=False)[0]
    place, cause = error["loc"], error.get("ctx", {}).get("error")
    key = next((step for step in reversed(place) if isinstance(step, str)), "suite")
    if isinstance(cause, KeyProblem):
        return (*place, cause.key), str(cause)
    if error["type"] == "missing":
        return place, f"the key {key} is missing"
    # The file may spell a key in the singular.
    place = tuple(
        step for given in place for step in (given, *(k for k, v in Options.synonyms.items() if v == given))
    )
    return place, f"{key}: {cause or error['msg'][0].lower() + error['msg'][1:]}"


def _merge(first: Case, again: Case, same_step: bool) -> Case:
    if (first.providers, first.configs) != (again.providers, again.configs):
        raise InputError(f"{again} is listed twice with other providers or configs; give each its own label")
    return replace(first, count=first.count + again.count) if same_step else first


def _axes(shape: Shape) -> dict[str, Sequence[Any]]:
    spec = shape.groups
    rows = shape.m or ([sum(spec.rows)] if spec and spec.rows else None)
    if rows is None:
        raise InputError("the key m is missing")
    return {
        **{field.name: getattr(shape, field.key) for field in AXES},
        "kind": spec.kind if spec else [""],
        "spread": spec.spread if spec else [""],
        "n": shape.n,
        "k": shape.k,
        "m": rows,
    }


def _check_size(shape: Shape, so_far: Counter[str]) -> None:
    """Count before expanding anything, so that a suite past a limit is refused at once."""
    problems = math.prod(map(len, _axes(shape).values()))
    groups = (shape.groups.count or len(shape.groups.rows or ())) if shape.groups else 0
    configs = sum(sweep_size(sweep) for sweeps in shape.configs.values() for sweep in sweeps)
    for what, more in zip(LIMITS, (problems, problems * groups, problems * configs), strict=True):
        so_far[what] += more
        if so_far[what] > LIMITS[what]:
            raise InputError(f"the suite expands to more than the limit of {LIMITS[what]:,} {what}")


def _expand(shape: Shape, suite: str) -> Iterator[tuple[Case, int | None, Variant]]:
    """Each case, with its token count and its choices among alternatives."""
    axes, spec = _axes(shape), shape.groups
    alternatives = [axis for axis in axes if len(axes[axis]) > 1 and axis not in ("m", "n", "k")]
    configs = {
        name: [pins for sweep in sweeps for pins in expand_sweep(sweep)]
        for name, sweeps in shape.configs.items()
    }
    providers = None if shape.providers is None else tuple(shape.providers)
    left_out = {dtype: dict(_not_for(dtype, shape.dtypes)) for dtype in shape.dtypes}
    for choice in itertools.product(*axes.values()):
        values = dict(zip(axes, choice, strict=True))
        variant = tuple(
            (axis, str(values[axis]) if isinstance(values[axis], str) else f"{axis} {values[axis]}")
            for axis in alternatives
        )
        kind, spread = values.pop("kind"), values.pop("spread")
        values |= left_out[values["dtype"]]
        problem = Problem(**values, groups=spec.of(values["m"], kind, spread) if spec else None)
        tokens = problem.m if isinstance(shape.tokens, str) else shape.tokens
        yield Case(problem, suite, shape.label, shape.count, providers, configs), tokens, variant


def _not_for(dtype: str, dtypes: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """The fields that only others of an entry's dtypes have, with their defaults."""
    for name, field in OPTIONS.items():
        if not DTYPES[dtype].has(name) and any(DTYPES[other].has(name) for other in dtypes):
            yield name, field.default
