"""Plain calls of providers' kernels, for a profiler or a sanitizer to watch.

    python -m gemmbench.nsight.program FILE

is the program that such a tool starts. FILE holds a pickled `Calls`.
"""

import pickle
import sys
from pathlib import Path

import torch

from gemmbench.measure.hardware import open_device, synchronize
from gemmbench.measure.tracing import warmed_up
from gemmbench.nsight.tools import HEADING, Calls


def main(calls: Calls) -> None:
    sys.path += [entry for entry in calls.path if entry not in sys.path]
    device = open_device(calls.device)
    for call in calls.calls:
        print(f"{HEADING}{call.problem}", flush=True)
        action = warmed_up(call, device, calls.seed)
        if calls.profiled:
            with torch.cuda.profiler.profile():
                action()
                torch.cuda._sleep(1)  # marks the call's end in the report
                synchronize(device)


if __name__ == "__main__":
    main(pickle.loads(Path(sys.argv[1]).read_bytes()))
