"""Set each 2:4 problem beside its dense twin."""

from collections.abc import Sequence
from dataclasses import replace

from gemmbench.report.standings import Standing
from gemmbench.store.table import Row


def sparse_beside_dense(results: Sequence[Standing]) -> list[tuple[Standing, Row, Row]]:
    """For each sparse problem whose dense twin is in the run too: the fastest sparse and dense rows."""
    measured = [result for result in results if result.ranking]
    dense = {result.case.problem: result for result in measured if not result.case.problem.sparse}
    return [
        (result, result.ranking[0], twin.ranking[0])
        for result in measured
        if result.case.problem.sparse and (twin := dense.get(replace(result.case.problem, sparsity="dense")))
    ]
