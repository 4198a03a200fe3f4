"""Histories of nightly runs, made from a part of a real run."""

import json
import random
import re
from datetime import UTC, datetime, timedelta
from functools import cache

import pytest

from gemmbench import dashboard, load_run
from gemmbench.analysis.naming import problem_text
from gemmbench.store.table import COLUMNS, format_csv, row_key
from helpers import ROOT

TIMES = ("latency_us", "p20_us", "p80_us", "ci_low_us", "ci_high_us")


@cache
def real_run():
    return load_run(ROOT / "results/checks/h200/repeat/forward")


def steady_rows(count):
    """The first rows whose samples lie within 1%, without the flags that the day happened to give them."""
    rows = [r for r in real_run().rows if r["status"] == "ok" and r["ci_high_us"] < 1.01 * r["ci_low_us"]]
    return [{**row, "flags": ""} for row in rows[:count]]


def started(night):
    return (datetime(2026, 1, 1, 2, tzinfo=UTC) + timedelta(days=night)).isoformat()


def status(nights, **options):
    """The state, and each open problem's kind, first night and size."""
    site = dashboard(nights.root, nights.root.parent / "site", **options)
    stored = json.loads(site.index.with_name("status.json").read_text())
    assert (stored["state"], stored["open"], stored["accepted"]) == (site.state, site.open, site.accepted)
    assert ("gemmbench: No regression" in re.sub("<.*?>", "", site.index.read_text())) == (
        site.state == "fine"
    )
    nights.site, nights.open, dates = site, site.open, [started(night) for night in range(nights.count)]
    return site.state, [(found["kind"], dates.index(found["since"]), found["change"]) for found in site.open]


def size(change, within=0.001):
    return pytest.approx(change, abs=within)


def everywhere(row):
    return True


class Nights:
    """Adds runs under `root`. The first row is the one that things happen to."""

    def __init__(self, root, rows=None, noise=0.0):
        self.root, self.rows, self.noise = root, rows or steady_rows(12), noise
        self.count, self.draw = 0, random.Random(0)
        self.problem, self.provider = problem_text(self.rows[0]), self.rows[0]["provider"]

    def add(self, *factors, on=None, keep=None, samples=True, manifest=None, **cells):
        """A night for each factor. It scales, and `cells` change, the rows that `on` picks."""
        for factor in factors or [1]:
            rows, records = [], []
            for row in filter(keep, self.rows):
                picked = on(row) if on else row is self.rows[0]
                scale = (factor if picked else 1) * self.draw.lognormvariate(0, self.noise)
                rows.append(row | {name: row[name] * scale for name in TIMES} | (cells if picked else {}))
                if samples:
                    times = [us * scale for us in real_run().samples[row_key(row)]]
                    records.append({name: row[name] for name in ("case", "provider", "pins")} | {"us": times})
            folder = self.root / f"{self.count:03}"
            folder.mkdir(parents=True)
            (folder / "results.csv").write_text(format_csv(rows, COLUMNS))
            (folder / "samples.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
            (folder / "run.json").write_text(json.dumps(self._manifest() | (manifest or {})))
            self.count += 1
        return folder

    def _manifest(self):
        manifest = real_run().manifest
        cases = manifest["suite"]["cases"][: 1 + max(row["case"] for row in self.rows)]
        return manifest | {
            "started": started(self.count),
            "git": {"commit": f"c0ffee{self.count}"},
            "suite": {**manifest["suite"], "cases": cases},
        }
