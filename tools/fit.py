"""Write the coefficients that the Triton and TileLang providers ship, from committed timings.

    python tools/fit.py

`gemmbench tune --fit --tuning results/fit/h200.jsonl` adds to those. Run this after a change to any term.
It needs no GPU.
"""

import json
import warnings
from pathlib import Path

from gemmbench import Coefficients
from gemmbench.store.tuning import TuningFile
from gemmbench_providers.common.provider import KernelProvider
from gemmbench_providers.common.ranking import fitted
from gemmbench_providers.tilelang import TileLangProvider
from gemmbench_providers.triton import TritonProvider

ROOT = Path(__file__).parent.parent
TIMINGS = ROOT / "results/fit/h200.jsonl"
PROVIDERS = (TritonProvider(), TileLangProvider())


def coefficients(provider: KernelProvider) -> Coefficients:
    store = TuningFile(TIMINGS, warnings.warn)
    (card,) = store.cards.values()
    own = store.timings_of(provider.name)
    return fitted(((problem, provider.parse(config), time) for problem, config, time in own), card)


if __name__ == "__main__":
    for provider in PROVIDERS:
        path = ROOT / "providers/gemmbench_providers" / provider.package / "coefficients.json"
        path.write_text(json.dumps(coefficients(provider), indent=1) + "\n")
