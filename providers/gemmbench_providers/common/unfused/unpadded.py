"""Groups laid end to end, as the users of a call that takes any row counts have them."""

from dataclasses import replace

import torch

from gemmbench import Device, Grouped, Problem, Scaled


class Unpadded:
    def __init__(self, problem: Problem, device: Device) -> None:
        groups = problem.groups
        assert groups
        self.problem, self._stored_rows = (
            replace(problem, groups=replace(groups, kind="packed")),
            problem.stored_rows,
        )
        spans = zip(groups.starts, groups.rows, strict=True)
        self._real = torch.cat([torch.arange(start, start + rows) for start, rows in spans]).to(device.id)

    def _real_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view(torch.uint8)[self._real].view(tensor.dtype)

    def pack(self, a: Grouped) -> Grouped:
        """Any scales must be one or more for each row."""
        matrix = a.matrix
        if isinstance(matrix, Scaled):
            matrix = replace(matrix, data=self._real_rows(matrix.data), scale=self._real_rows(matrix.scale))
        else:
            matrix = self._real_rows(matrix)
        return Grouped(matrix, a.rows.cumsum(0, dtype=torch.int32) - a.rows, a.rows, a.row_group[self._real])

    def unpack(self, result: torch.Tensor) -> torch.Tensor:
        return result.new_zeros(self._stored_rows, result.shape[1]).index_copy_(0, self._real, result)
