"""A stand-in for cuBLASLt's heuristic."""

from devices import MIB
from gemmbench_providers.vendors.cublaslt.algorithm import Algorithm


class Heuristic:
    """Offers other algorithms at each workspace limit, and accepts no odd split of K."""

    checks = 0

    def heuristic(self, workspace, count, fp32_reduction=False):
        reduction = "compute_type" if fp32_reduction else "output_type"
        split = {"split_k": 2, "reduction": reduction} if workspace else {}
        return [Algorithm(workspace // MIB, f"64x{8 << rank}", **split) for rank in range(count)]

    def choices(self, algorithm):
        return {"tile": ["512x512", "undefined", "128x8"], "swizzle": [0, 1]}

    def accepts(self, algorithm):
        self.checks += 1
        return algorithm.split_k == 1 or algorithm.split_k % 2 == 0
