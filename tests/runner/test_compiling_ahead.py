"""Kernels are compiled on all cores before the timing, which has only one."""

from gemmbench import Problem, Provider, Unsupported
from gemmbench.measure.hardware import open_device
from gemmbench.plugins.specs import Entry, resolve_here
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
