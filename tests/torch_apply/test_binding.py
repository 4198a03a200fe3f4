"""`bind` is right on the caller's tensors, streams and graphs, or says why not."""

from dataclasses import replace

import pytest
import torch

import gemmbench
from devices import CPU
from gemmbench import Groups, InputError, Problem, Provider, Scaled, bind, map_tensors
from gemmbench.torch_apply.conforming import TensorSpec, operand_specs
from gemmbench.verify.compare import verify
from gemmbench.verify.reference import compute_reference
from gemmbench.verify.values import empty_output, make_values

PROBLEM = Problem(4, 24, 32, "fp32")


class ByAddress(Provider):
    """Reads and writes as a real kernel does: it trusts the layout that it was built for."""

    def run(self, a, b, out):
        assert not any(tensor.data_ptr() % 16 for tensor in (a, b, out))
        m, n, k = len(a), b.shape[1], len(b)
        out.as_strided((m, n), (n, 1)).copy_(a.as_strided((m, k), (k, 1)) @ b.as_strided((k, n), (1, k)))


def test_the_specs_are_those_of_the_operands_that_providers_are_checked_on():
    for case in gemmbench.load_suite("conformance").cases:
        if (problem := case.problem).flops < 10**8:
            values = make_values(problem, CPU, 0)
            given = (values.a, values.b, empty_output(problem, CPU))
            wanted = map_tensors(operand_specs(problem, CPU), lambda spec, _: spec.empty(), leaf=TensorSpec)

            def layout(tensor, _):
                sides = zip(tensor.shape, tensor.stride(), strict=True)
                return [(size, stride * (size > 1)) for size, stride in sides], tensor.dtype

            assert map_tensors(given, layout) == map_tensors(wanted, layout), problem


@pytest.mark.parametrize("packed", [False, True])
def test_other_strides_and_alignments_are_copied(packed):
    kernel, wide, weights = bind(ByAddress, PROBLEM, device="cpu"), torch.randn(4, 99), torch.randn(24, 32)
    multiply = kernel.run if packed else kernel
    for a in (wide[:, :32], wide.flatten()[1:129].view(4, 32), wide[:1, :32].expand(4, 32)):
        for b in (weights.T, weights.T.contiguous()):
            torch.testing.assert_close(multiply(a, b), a @ b)
            whole = torch.zeros(4, 30)
            assert multiply(a, b, whole[:, 3:27]).data_ptr() == whole[:, 3:].data_ptr()
            torch.testing.assert_close(whole, torch.nn.functional.pad(a @ b, (3, 3)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": torch.ones(5, 32)}, r"a has shape \(5, 32\), but the kernel is bound to \(4, 32\)"),
        (
            {"b": torch.ones(32, 24).half()},
            "b has dtype torch.float16, but the kernel is bound to torch.float32",
        ),
        ({"out": torch.ones(4, 24, device="meta")}, "out has device meta, but the kernel is bound to cpu"),
        ({"b": Scaled(torch.ones(32, 24), torch.ones(1, 1), (32, 24))}, "b must be a tensor, not a Scaled"),
    ],
)
def test_any_other_mismatch_is_named(change, message):
    kernel = bind(ByAddress, PROBLEM, device="cpu")
    for call in (kernel, kernel.run):
        with pytest.raises(InputError, match=message):
            call(**{"a": torch.ones(4, 32), "b": torch.ones(32, 24)} | change)


def test_scales_are_checked_too_and_an_accumulating_call_needs_its_output():
    class Any(ByAddress):
        def unsupported(self, problem, device):
            return None

    problem = Problem(4, 256, 256, "fp8_block")
    values, kernel = make_values(problem, CPU, 0), bind(Any, problem, device="cpu")
    with pytest.raises(InputError, match=r"b has block \(256, 1\), but .* block \(128, 128\)"):
        kernel(values.a, replace(values.b, block=(256, 1)))
    with pytest.raises(InputError, match=r"a\.scale has dtype torch\.float16"):
        kernel(replace(values.a, scale=values.a.scale.half()), values.b)
    with pytest.raises(InputError, match="adds to `out`, so give one"):
        bind(Any, replace(PROBLEM, accumulate=True), device="cpu")(torch.ones(4, 32), torch.ones(32, 24))


def test_a_pack_that_works_in_place_gets_clones_and_a_kept_output_is_copied():
    class Thrifty(Provider):
        returns_output, buffer = True, torch.empty(4, 24)

        def pack(self, a, b):
            return a, b.copy_(b.flip(1))

        def run(self, a, b, out):
            return self.buffer.copy_((a @ b).flip(1))

    kernel, inputs, weights = bind(Thrifty, PROBLEM, device="cpu"), torch.randn(3, 4, 32), torch.randn(24, 32)
    expected = list(inputs @ weights.T)
    torch.testing.assert_close([kernel(a, weights.T) for a in inputs], expected)


SPLIT = Problem(96, 256, 8192)
IN_USE = [
    ("triton", Problem(8, 1024, 8192), {"kernel": "decode", "split_k": 8}),
    ("triton", SPLIT, {"kernel": "specialized", "block_m": 64, "block_n": 64, "tail_pieces": 5}),
    ("triton", Problem(32, 512, 8192, "bf16_int4"), {"kernel": "specialized_dequant", "tail_pieces": 4}),
    ("tilelang", Problem(8, 1024, 8192), {"kernel": "decode"}),
    ("tilelang", SPLIT, {"kernel": "persistent", "block_m": 64, "block_n": 64, "split_k": 13}),
    ("cublaslt", Problem(8, 1024, 8192), {}),
    ("humming", Problem(16, 1024, 8192, "bf16_int4"), {}),
    ("deepgemm", Problem(16, 1024, 4096, "fp8_block", quantize=True, activation="swiglu"), {}),
    ("triton", Problem(133, 256, 512, "fp8_block", groups=Groups((3, 0, 130)), quantize=True), {}),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "problem", "pins"), IN_USE, ids=str)
def test_two_streams_and_two_graphs_use_one_kernel_at_once(hopper, name, problem, pins):
    if (row := gemmbench.providers(name).iloc[0])["status"] != "ok":
        pytest.skip(row["reason"])
    kernel, calls = bind(name, problem, pins), 30
    values = [make_values(problem, hopper, seed) for seed in range(4)]
    packed = [kernel.pack(each.a, each.b) for each in values]
    outs = torch.stack([empty_output(problem, hopper)] * 4 * calls).unflatten(0, (4, calls))

    def queue(index):
        for out in outs[index]:
            kernel.run(*packed[index], out)

    queue(0)
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    for index, graph in enumerate(graphs):
        with torch.cuda.graph(graph):
            queue(index)
    outs.fill_(torch.nan)
    torch.cuda.synchronize()
    for index, stream in enumerate([torch.cuda.Stream() for _ in values]):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(40_000_000)  # so that all four queues fill
            graphs[index].replay() if index < 2 else queue(index)
    torch.cuda.synchronize()
    for each, results in zip(values, outs, strict=True):
        verify(results, compute_reference(problem, each), kernel._kernel.provider.output_roundings)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "key"), [("triton", "tail_pieces"), ("tilelang", "split_k")])
@pytest.mark.parametrize("parts", [13, 100])
def test_a_split_tile_is_right_where_only_some_of_its_parts_fit_on_the_card(hopper, name, key, parts):
    """As on a share of a card: the kernel is built for three times the SMs that it gets."""
    problem = Problem(96, 1024 if parts < 100 else 128, 8192)
    kernel = "specialized" if name == "triton" else "persistent"
    pins = {"kernel": kernel, "block_m": 64, "block_n": 64, key: parts}
    bound = bind(name, problem, pins, device=replace(hopper, sm_count=3 * hopper.sm_count))
    for seed in range(3):
        values = make_values(problem, hopper, seed)
        verify(bound(values.a, values.b)[None], compute_reference(problem, values))
