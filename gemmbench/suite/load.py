"""From a name, a file or a few flags to an expanded suite."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gemmbench.errors import InputError, unknown
from gemmbench.groups import Groups
from gemmbench.problem import Problem
from gemmbench.suite.document import Document, Place, read_text
from gemmbench.suite.model import Case, Suite, expand_sweep
from gemmbench.suite.schema import SUITE_FORMAT, GroupsSpec, KeyProblem, Options, Shape, SuiteFile

MAX_PROBLEMS = 100_000
MAX_CONFIGS = 1000

SuiteLike = str | os.PathLike[str] | Suite | Problem


def shipped_suites() -> dict[str, Path]:
    folder = Path(str(resources.files("gemmbench_suites")))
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
    return parse_suite(read_text(path), str(path), path.stem)


def parse_suite(text: str, source: str = "<suite>", default_name: str = "custom") -> Suite:
    document = Document(text, source)
    version = document.data.get("format_version") if isinstance(document.data, dict) else None
    if isinstance(version, str) and version.isdecimal() and version not in map(str, range(SUITE_FORMAT + 1)):
        raise document.error(("format_version",), f"suite format {version} needs a newer gemmbench")
    try:
        file = SuiteFile.model_validate(document.data)
    except ValidationError as error:
        raise document.error(*_explain(error)) from None
    name = file.name or " ".join(default_name.split())
    defaults = {key: getattr(file, key) for key in Options.model_fields}
    cases: dict[tuple[str, Problem], Case] = {}
    room = MAX_PROBLEMS
    for index, given in enumerate(file.shapes):
        shape = given.model_copy(
            update={k: v for k, v in defaults.items() if k not in given.model_fields_set}
        )
        try:
            for case in _expand(shape, name, room):
                room -= 1
                key = (case.label, case.problem)
                cases[key] = _merge(cases[key], case) if key in cases else case
        except InputError as error:
            raise document.error(("shapes", index), str(error)) from None
    return Suite(name, tuple(cases.values()))


def suite_from_flags(shapes: Sequence[str], **options: Any) -> Suite:
    """The suite that `--shape`, `--dtype` and the like describe."""
    cases: dict[Problem, Case] = {}
    try:
        given = Options.model_validate(options)
        for text in shapes:
            shape = Shape.model_validate(text).model_copy(update=vars(given))
            cases |= {case.problem: case for case in _expand(shape, "custom", MAX_PROBLEMS)}
    except ValidationError as error:
        raise InputError(_explain(error)[1]) from None
    return Suite("custom", tuple(cases.values()))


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


def _merge(first: Case, again: Case) -> Case:
    if (first.providers, first.configs) != (again.providers, again.configs):
        raise InputError(f"{again} is listed twice with other providers or configs; give each its own label")
    return replace(first, count=first.count + again.count)


def _expand(shape: Shape, suite: str, room: int) -> Iterator[Case]:
    spec = shape.groups
    rows = shape.m or ([sum(spec.rows)] if spec and spec.rows else None)
    if rows is None:
        raise InputError("the key m is missing")
    axes: list[Sequence[Any]] = [
        shape.dtypes,
        shape.out_dtype or [""],
        shape.layouts,
        shape.sparsity,
        shape.batch,
        shape.accumulate,
        list(itertools.product(spec.kind, spec.spread)) if spec else [None],
        shape.n,
        shape.k,
        rows,
    ]
    if math.prod(map(len, axes)) > room:
        raise InputError(f"the suite expands to more than the limit of {MAX_PROBLEMS:,} problems")
    configs = {}
    for provider, sweeps in shape.configs.items():
        if sum(math.prod(map(len, sweep.values())) for sweep in sweeps) > MAX_CONFIGS:
            raise InputError(f"more than the limit of {MAX_CONFIGS:,} configs for {provider}")
        configs[provider] = [pins for sweep in sweeps for pins in expand_sweep(sweep)]
    providers = None if shape.providers is None else tuple(shape.providers)
    for dtype, out, layout, sparsity, batch, accumulate, grouping, n, k, m in itertools.product(*axes):
        groups = _groups(spec, m, *grouping) if spec else None
        problem = Problem(m, n, k, dtype, out, layout, sparsity, batch, groups, accumulate)
        yield Case(problem, suite, shape.label, shape.count, providers, configs)


def _groups(spec: GroupsSpec, m: int, kind: str, spread: str) -> Groups:
    if spec.rows is not None:
        return Groups(tuple(spec.rows), kind)
    return Groups.spread(m, spec.count or 1, kind, skewed=spread == "skewed")
