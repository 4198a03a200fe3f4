"""All the histories under a folder, with each row judged. The site and `accept` both start from this."""

from collections.abc import Hashable
from pathlib import Path

from gemmbench.analysis.diff import check_percentage
from gemmbench.core.errors import InputError
from gemmbench.history.open_problems import Judgement, overall
from gemmbench.history.runs import History, gather
from gemmbench.history.watch import judge_history
from gemmbench.store.reader import Run, RunLike, load_run


def whole_baseline(baseline: "RunLike | None") -> Run | None:
    run = None if baseline is None else load_run(baseline)
    if run and run.partial:
        raise InputError(f"a baseline is a whole run, not some of the rows of {run.path}")
    return run


class Review:
    def __init__(self, root: Path, threshold: float, baseline: "RunLike | None") -> None:
        """`threshold` is a percentage."""
        check_percentage("threshold", threshold)
        self.root, self.threshold, self.baseline = root, threshold, whole_baseline(baseline)
        self.damaged: list[str] = []
        self.histories = gather(root, self.damaged, self.baseline)
        self.judged: list[tuple[History, dict[Hashable, Judgement]]] = [
            (history, judge_history(history, threshold / 100)) for history in self.histories
        ]
        self.judgements = [judgement for _, by_row in self.judged for judgement in by_row.values()]
        self.state, self.headline = overall(self.judged)
