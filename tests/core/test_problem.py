"""Problems, groups, operands and their arithmetic."""

import pytest
import torch
from hypothesis import given, strategies as st

from devices import CPU
from gemmbench import DTYPES, Groups, InputError, Problem, Sparse, data_and_scale
from gemmbench.core.groups import GROUP_KINDS
from gemmbench.core.problem import LAYOUTS
from gemmbench.verify.values import make_values

sizes = st.integers(2, 300)
whole_bytes = [name for name, recipe in DTYPES.items() if recipe.b_format.bits >= 8]
kinds = st.sampled_from(GROUP_KINDS)
groups = st.builds(
    Groups, st.lists(st.integers(0, 300), min_size=1, max_size=9).filter(any).map(tuple), kinds
)


@given(sizes, sizes, sizes, st.sampled_from(whole_bytes), st.sampled_from(LAYOUTS), st.integers(1, 3))
def test_operands_have_the_shapes_strides_and_bytes_of_their_problem(m, n, k, dtype, layout, batch):
    problem = Problem(m, n, k, dtype, layout=layout, batch=batch)
    values = make_values(problem, CPU, 0)
    (a, a_scale), (b, b_scale) = data_and_scale(values.a), data_and_scale(values.b)
    assert (a.shape[-2:], b.shape[-2:]) == ((m, k), (k, n))
    assert all(
        (x if letter == "n" else x.mT).is_contiguous() for x, letter in zip((a, b), layout, strict=True)
    )
    assert problem.input_bytes == sum(x.nbytes for x in (a, b, a_scale, b_scale) if x is not None)
    assert problem.flops == 2 * batch * m * n * k
    assert Problem.from_dict(problem.to_dict()) == problem


def test_values_are_seeded_and_scales_differ_widely():
    problem = Problem(64, 512, 1024, "fp8_block")
    first, again, other = (make_values(problem, CPU, seed).a for seed in (0, 0, 1))
    assert torch.equal(first.dense(), again.dense())
    assert not torch.equal(first.dense(), other.dense())
    assert first.scale.max() / first.scale.min() > 12


def test_defaults_of_out_dtype():
    defaults = {
        dtype: Problem(1, 1, 1, dtype).out_dtype
        for dtype in ("tf32", "fp16", "int8", "fp8_e5m2", "fp8_block")
    }
    assert defaults == {
        "tf32": "fp32",
        "fp16": "fp16",
        "int8": "int32",
        "fp8_e5m2": "bf16",
        "fp8_block": "bf16",
    }


@given(groups)
def test_groups_never_overlap_and_survive_as_text(groups):
    assert Groups.parse(str(groups)) == groups
    ends = [start + rows for start, rows in zip(groups.starts, groups.rows, strict=True)]
    assert all(end <= start for end, start in zip(ends, [*groups.starts[1:], sum(groups.room)], strict=True))
    assert groups.kind == "packed" or all(start % 128 == 0 for start in groups.starts)


@given(st.integers(1, 10**6), st.integers(1, 300), st.booleans())
def test_spreading_keeps_every_row(m, count, skewed):
    rows = Groups.spread(m, count, skewed=skewed).rows
    assert (sum(rows), len(rows)) == (m, count)
    assert skewed or max(rows) - min(rows) <= 1


def test_the_skewed_spread_is_fixed():
    assert Groups.spread(1000, 4, skewed=True).rows == (240, 120, 481, 159)


def test_the_metadata_format():
    row = torch.tensor([[1, 2, 0, 0, 0, 3, 0, 4, 0, 0, 5, 6, 7, 0, 0, 8]], dtype=torch.float16)
    sparse = Sparse.compress(row)
    assert sparse.data.tolist() == [[1, 2, 3, 4, 5, 6, 7, 8]]
    assert sparse.meta.item() & 0xFFFF == 0b1100_1110_1101_0100


@given(st.integers(0, 1000), st.sampled_from([torch.float16, torch.bfloat16, torch.int8, torch.float8_e5m2]))
def test_compression_loses_nothing_even_with_fewer_than_two_in_four(seed, dtype):
    generator = torch.Generator().manual_seed(seed)
    keep = torch.rand(5, 8, 4, generator=generator).argsort(-1) < torch.randint(
        3, (5, 8, 1), generator=generator
    )
    matrix = (torch.randint(1, 5, (5, 32), generator=generator) * keep.view(5, 32)).float().to(dtype)
    sparse = Sparse.compress(matrix)
    assert torch.equal(sparse.expand().float(), matrix.float())
    for shift in (0, 4, 8, 12):
        assert (sparse.meta >> shift & 3 < sparse.meta >> shift + 2 & 3).all()


def test_the_compressor_prunes_nothing():
    matrix = torch.zeros(2, 16)
    matrix[1, 4:7] = 1
    with pytest.raises(ValueError, match="row 1 has more than two non-zeros in columns 4 to 7"):
        Sparse.compress(matrix)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"m": 0}, "m must be a whole number"),
        ({"n": 2.0}, "n must be a whole number"),
        ({"dtype": "bf17"}, "did you mean 'bf16'"),
        ({"out_dtype": "int8"}, "bf16 gives out_dtype bf16 or fp32"),
        ({"sparsity": "2:4", "k": 24}, "multiple of 16"),
        ({"groups": Groups((1, 2))}, "the groups hold 3 rows, but m is 16"),
    ],
)
def test_impossible_problems_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Problem(**{"m": 16, "n": 16, "k": 16, **options})
