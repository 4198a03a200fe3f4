"""One small kernel, launched plainly and with programmatic dependent launch."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from gemmbench import Provider


@triton.jit
def few_rows(a, b, out, M, N, K: tl.constexpr, EARLY: tl.constexpr, WAIT: tl.constexpr):
    if EARLY:
        gdc_launch_dependents()
    if WAIT:
        gdc_wait()
    row, column = tl.arange(0, 16)[:, None], tl.program_id(0) * 32 + tl.arange(0, 32)[None, :]
    acc = tl.zeros((16, 32), tl.float32)
    for k in range(0, K, 256):
        depth = k + tl.arange(0, 256)
        left = tl.load(a + row * K + depth[None, :], mask=row < M, other=0.0)
        acc = tl.dot(left, tl.load(b + column * K + depth[:, None]), acc)
    tl.store(out + row * N + column, acc, mask=row < M)


class Plain(Provider):
    early = wait = False

    def run(self, a, b, out):
        (m, k), n = a.shape, out.shape[1]
        few_rows[(n // 32,)](a, b, out, m, n, k, self.early, self.wait, launch_pdl=self.early)


class Waits(Plain):
    early = wait = True


class NeverWaits(Plain):
    early = True
