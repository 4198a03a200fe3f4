"""A suite's problems with N and K padded to round sizes."""

import contextlib
from dataclasses import replace

from gemmbench.core.dtypes import cdiv
from gemmbench.core.errors import InputError
from gemmbench.core.problem import Problem
from gemmbench.suite.load import LIMITS
from gemmbench.suite.model import Case, Suite

MULTIPLES = (8, 64, 128, 256)


def padded_cases(case: Case) -> list[Case]:
    """N, K and both, at each multiple. They are in a suite of their own, so they are in no model's step."""
    problem, found = case.problem, dict[Problem, None]()
    for multiple in MULTIPLES:
        n, k = (cdiv(size, multiple) * multiple for size in (problem.n, problem.k))
        for sizes in ((n, problem.k), (problem.n, k), (n, k)):
            if sizes != (problem.n, problem.k):
                with contextlib.suppress(InputError):  # the dtype cannot have that size
                    found[replace(problem, n=sizes[0], k=sizes[1])] = None
    return [replace(case, problem=padded, suite=f"{case.suite} nearby") for padded in found]


def with_nearby(suite: Suite) -> Suite:
    """Each case is followed by its padded ones, so that they are measured under like conditions."""
    cases: dict[tuple[str, str, Problem], Case] = {}
    for own in suite.cases:
        for case in (own, *padded_cases(own)):
            cases.setdefault((case.suite, case.label, case.problem), case)
        if len(cases) > LIMITS["problems"]:
            raise InputError(
                f"--nearby gives more than the limit of {LIMITS['problems']:,} problems; use --filter"
            )
    return replace(suite, cases=tuple(cases.values()), nearby=True)
