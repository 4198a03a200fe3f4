"""Kernels are compiled on all cores before the timing, which has only one."""

import math
import threading
from types import SimpleNamespace

import pytest

from gemmbench import Problem, Provider, Unsupported
from gemmbench.measure.hardware import open_device
from gemmbench.plugins.specs import Entry, resolve_here
from gemmbench.runner.compiling import precompile
from gemmbench.workers.service import Service


def test_every_contender_is_called_even_after_one_declines():
    called = []

    class Contending(Provider):
        contenders = 3

        def configs(self, problem, device):
            return [{"tile": tile} for tile in (16, 32, 64, 128)]

        def setup(self, problem, device, config):
            self.tile = config["tile"]
            if self.tile == 32:
                raise Unsupported("no such tile")

        def run(self, a, b, out):
            called.append(self.tile)

    service = Service(announce=lambda *step: None)
    service._device = open_device("cpu")
    service.compile(Entry(Problem(8, 8, 8), resolve_here(Contending)), 1)
    assert called == [16, 64]


@pytest.mark.parametrize(("seconds", "turns"), [(math.inf, "ab ab ab"), (600, "ab aa bb")])
def test_a_process_keeps_to_one_provider_unless_the_order_decides_what_is_reached(seconds, turns):
    in_step, taken = threading.Barrier(2), []

    def start_process():
        taken.append(own := [])

        def call(_, entry, share, step):
            own.append(entry.plugin.spec)
            in_step.wait(10)

        return SimpleNamespace(call=call, close=lambda: None)

    work = [SimpleNamespace(plugin=SimpleNamespace(spec=spec)) for spec in "abaabb"]
    assert precompile(SimpleNamespace(start_process=start_process, timeout=1), work, 2, seconds) == 6
    assert ["".join(sorted(turn)) for turn in zip(*taken, strict=True)] == turns.split()
