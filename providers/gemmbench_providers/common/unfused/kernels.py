"""The steps around a GEMM on a GPU. Each kernel reads its input once, and skips the padding of groups."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def follow(PDL: tl.constexpr) -> None:
    if PDL:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def _tile(
    row_group: tl.tensor, rows: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's rows, which of them are real, and its place along them."""
    ACROSS: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    row = (tl.program_id(0) // ACROSS).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    real = row < rows
    if row_group is not None:
        real = tl.load(row_group + row, mask=real, other=-1) >= 0
    return row, real, tl.program_id(0) % ACROSS


@triton.jit
def quantized(values: tl.tensor, peak: tl.tensor, LARGEST: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    values *= LARGEST / tl.maximum(peak, 1e-30)
    if dtype == tl.int8:
        values = tl.floor(values + 0.5)
    return values.to(dtype)


@triton.jit
def quantize_blocks(
    a: tl.tensor,
    data: tl.tensor,
    scale: tl.tensor,
    row_group: tl.tensor,
    rows: tl.tensor,
    scale_pitch: tl.tensor,
    K: tl.constexpr,
    LARGEST: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One scale for each COLUMNS of a row, stored M-major."""
    follow(PDL)
    row, real, block = _tile(row_group, rows, K, ROWS, COLUMNS)
    column = block * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    place, mask = row * K + column, real & (column < K)
    values = tl.load(a + place, mask=mask, other=0.0).to(tl.float32)
    peak = tl.max(tl.abs(values), 1, keep_dims=True)
    tl.store(data + place, quantized(values, peak, LARGEST, data.dtype.element_ty), mask=mask)
    tl.store(scale + block * scale_pitch + row, peak / LARGEST, mask=real)


@triton.jit
def find_peaks(
    a: tl.tensor, peaks: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr, PDL: tl.constexpr
) -> None:
    """The largest magnitude in each program's share of A."""
    follow(PDL)
    peak = tl.zeros((BLOCK,), tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(size, BLOCK), tl.num_programs(0)):
        place = tl.cast(block, tl.int64) * BLOCK + tl.arange(0, BLOCK)
        peak = tl.maximum(peak, tl.abs(tl.load(a + place, mask=place < size, other=0.0).to(tl.float32)))
    tl.store(peaks + tl.program_id(0), tl.max(peak))


@triton.jit
def quantize_tensor(
    a: tl.tensor,
    data: tl.tensor,
    scale: tl.tensor,
    peaks: tl.tensor,
    size: tl.tensor,
    LARGEST: tl.constexpr,
    PEAKS: tl.constexpr,
    BLOCK: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    follow(PDL)
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(a + place, mask=place < size, other=0.0).to(tl.float32)
    peak = tl.max(tl.load(peaks + tl.arange(0, PEAKS)))
    tl.store(data + place, quantized(values, peak, LARGEST, data.dtype.element_ty), mask=place < size)
    if tl.program_id(0) == 0:
        tl.store(scale, peak / LARGEST)


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    """The tanh form: (1 + tanh(y)) / 2 is sigmoid(2 y)."""
    return x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))


@triton.jit
def _sums(
    product: tl.tensor,
    row_scale: tl.tensor,
    b_scale: tl.tensor,
    bias: tl.tensor,
    column: tl.tensor,
    real: tl.tensor,
    inside: tl.tensor,
) -> tl.tensor:
    sums = tl.load(product + column, mask=real & inside, other=0).to(tl.float32)
    if b_scale is not None:
        sums *= row_scale * tl.load(b_scale + column, mask=inside, other=0.0)
    if bias is not None:
        sums += tl.load(bias + column, mask=real & inside, other=0.0).to(tl.float32)
    return sums


@triton.jit
def epilogue(
    product: tl.tensor,
    out: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    bias: tl.tensor,
    row_group: tl.tensor,
    rows: tl.tensor,
    BATCH_ROWS: tl.constexpr,
    N: tl.constexpr,
    WIDTH: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """out = activation(product * scales + bias). BATCH_ROWS is 0 unless each so many rows have a bias."""
    follow(PDL)
    row, real, block = _tile(row_group, rows, WIDTH, ROWS, COLUMNS)
    column = block * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside, row_scale = column < WIDTH, 1.0
    if a_scale is not None:
        row_scale = tl.load(a_scale + row, mask=real, other=0.0)
    if bias is not None:
        matrix = tl.zeros_like(row)
        if row_group is not None:
            matrix += tl.load(row_group + row, mask=real, other=0)
        elif BATCH_ROWS:
            matrix += row // BATCH_ROWS
        bias += matrix * N
    product += row * N
    y = _sums(product, row_scale, b_scale, bias, column, real, inside)
    if ACTIVATION == "gelu":
        y = gelu(y)
    elif ACTIVATION == "swiglu":
        y *= tl.sigmoid(y) * _sums(product, row_scale, b_scale, bias, WIDTH + column, real, inside)
    tl.store(out + row * WIDTH + column, y.to(out.dtype.element_ty), mask=real & inside)
