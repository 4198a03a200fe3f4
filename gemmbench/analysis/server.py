"""What a server's own choice of kernels would take for a model step.

A provider stands for a server if its configs have `NAME_picks`, which names the kernel of its own, or the
other provider, that the server runs for that problem. Its row is its fastest kernel, picked or not.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gemmbench.core.problem import Problem
from gemmbench.core.provider import parse_config
from gemmbench.plugins.specs import BASELINE
from gemmbench.store.table import Row


class ServerTime(NamedTuple):
    name: str
    us: float | None
    at_least: bool = False
    """Whether a faster kernel of its own stands in for one that it picks."""
    lacking: tuple[str, ...] = ()
    """The providers that it would call, itself included, that have no time for some layer."""
    flags: tuple[str, ...] = ()


def server_of(rows: Iterable[Row]) -> str | None:
    return next((row["provider"] for row in rows if _picked(row)), None)


def _picked(row: Row) -> str:
    return str(parse_config(row["config"]).get(f"{row['provider']}_picks", ""))


def server_time(
    server: str, layers: Iterable[tuple[Problem, int, Sequence[Row]]], providers: Collection[str]
) -> ServerTime:
    """Each layer comes with its count, and the rows that have a time for it.

    `providers` are the names that stand for another provider, and not for a kernel.
    """
    total, at_least, lacking, flags = 0.0, False, dict[str, None](), set[str]()
    for problem, count, rows in layers:
        provider, kernel = _choice(server, problem, rows, providers)
        own = [row for row in rows if row["provider"] == provider]
        picked = [row for row in own if not kernel or parse_config(row["config"]).get("kernel") == kernel]
        # Where the kernel was pinned, the picked one was not in the race, and may be the faster.
        faster = [row for row in own if not row["pins"]]
        if not (row := min(picked or faster, key=lambda row: row["latency_us"], default=None)):
            lacking[provider] = None
            continue
        total, at_least = total + count * row["latency_us"], at_least or not picked
        flags.update(row["flags"].split())
    if lacking:
        return ServerTime(server, None, lacking=tuple(lacking))
    return ServerTime(server, total, at_least, flags=tuple(sorted(flags)))


def _choice(
    server: str, problem: Problem, rows: Sequence[Row], providers: Collection[str]
) -> tuple[str, str]:
    """The provider whose time counts, and which kernel if it is the server itself."""
    if picked := next((_picked(row) for row in rows if row["provider"] == server), ""):
        return (picked, "") if picked in providers else (server, picked)
    unlike = problem.groups or problem.experts or problem.sparse or problem.accumulate
    is_linear = problem.layout == "nt" and not unlike
    return BASELINE if is_linear and problem.recipe.b_format.bits >= 16 else server, ""
