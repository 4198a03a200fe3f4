"""Runs side by side."""

from collections import Counter

from gemmbench.analysis.across_runs import FASTEST, RunComparison
from gemmbench.analysis.comparison import means_of
from gemmbench.analysis.naming import count_text, problem_text, time_text
from gemmbench.render.blocks import Blocks, Heading, Line, Paragraph, Table
from gemmbench.render.wording import flag_lines, ratio_text


def runs_blocks(comparison: RunComparison, everything: bool) -> Blocks:
    for index, name in enumerate(comparison.names[1:], 1):
        pairs = [pair for pair in comparison.pairs if pair["run"] == name]
        yield Heading(f"Speed-up of {name} over {comparison.names[0]}: above 1 is faster")
        if method := comparison.other_method(index):
            listed = "; ".join(map(str, method))
            yield Paragraph(
                f"The runs were timed differently, and that is in every ratio ({listed}).", "yellow"
            )
        means = [mean for mean in means_of(pairs) if mean["problems"]]
        means.sort(key=lambda mean: (mean["dtype"], mean["provider"] == FASTEST))
        rows = [
            [
                m["dtype"],
                m["provider"],
                *(ratio_text(m[key]) for key in ("speedup", "worst", "best")),
                str(m["problems"]),
            ]
            for m in means
        ]
        yield Table(["dtype", "provider", "speed-up", "worst", "best", "problems"], rows, 2, 2)
        yield from _by_m(comparison.by_m(name), list(dict.fromkeys(mean["provider"] for mean in means)))
        if everything:
            times = [
                [
                    problem_text(p),
                    p["provider"],
                    time_text(p["baseline_us"]),
                    time_text(p["latency_us"]),
                    ratio_text(p["speedup"]),
                ]
                for p in pairs
            ]
            yield Heading("Each problem")
            yield Table(["problem", "provider", "baseline us", "us", "speed-up"], times, 2, 2)
        yield Line()
        own = [pair for pair in pairs if pair["provider"] != FASTEST]
        yield from (
            Paragraph(f"Flagged {line}") for line in flag_lines(p["flags"] for p in own if p["speedup"])
        )
        for why, count in Counter(pair["left_out"] for pair in own if pair["left_out"]).items():
            yield Paragraph(f"Left out, {count_text(count, 'problem')}: {why}")
        if count := comparison.unshared(index):
            yield Paragraph(f"Left out, {count_text(count, 'problem')}: in only one of the runs")
        if changes := comparison.differences(index):
            yield Heading("What differs between the runs")
            yield from (Line(str(change)) for change in changes)


def _by_m(speedups: dict[str, dict[str, dict[int, float]]], providers: list[str]) -> Blocks:
    providers = sorted(providers, key=lambda name: name == FASTEST)
    rows = [
        [dtype, str(m), *(ratio_text(lines.get(name, {}).get(m)) for name in providers)]
        for dtype, lines in sorted(speedups.items())
        for m in sorted({m for line in lines.values() for m in line})
    ]
    if len(rows) > len(speedups):
        yield Heading("By M, as geometric means over the weight shapes")
        yield Table(["dtype", "M", *providers], rows, 1, 2)
