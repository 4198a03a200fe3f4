"""One GEMM or MoE layer, described without tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from gemmbench.core.dtypes import DTYPES, ELEMENTS, DType, Format, canonical_dtype, cdiv
from gemmbench.core.errors import InputError, in_words
from gemmbench.core.fields import fields_of, option
from gemmbench.core.groups import Groups
from gemmbench.core.routing import MOST_CHOICES, ROUTINGS, experts_touched

OPERATIONS = ("gemm", "moe")
LAYOUTS = ("nn", "nt", "tn", "tt")
SPARSITIES = ("dense", "2:4")
ACTIVATIONS = {"none": 1, "gelu": 1, "swiglu": 2}
"""How many columns of the product make one column of the output."""
UNQUANTIZED = "bf16"
"""The element in which A arrives with `quantize`."""

_OF_A_LAYER = ("op", "experts", "top_k", "routing")
_with_scale_block = cache(DType.with_scale_block)


def _dtypes_where(test: Callable[[DType], bool]) -> str:
    return in_words(name for name, recipe in DTYPES.items() if test(recipe))


def _has_layer_form(recipe: DType) -> bool:
    return recipe.a_format.bits == 16 or recipe.a_scaling == "block"


def _spell_sparsity(text: str) -> str:
    return "dense" if text.lower() == "none" else text.lower().replace(" ", "")


def _describe_groups(groups: Groups) -> str:
    spread = "even" if max(groups.rows) - min(groups.rows) <= 1 else "uneven"
    return f"{groups.count} {spread} {groups.kind} groups"


@dataclass(frozen=True)
class Problem:
    """out = activation(a[m, k] @ b[k, n] + bias[n]).

    `layout` has a letter for A and one for B: n is row-major, t is the transpose of a row-major matrix.
    With `groups`, m counts the real rows of all groups together.

    With `op` moe, each of m tokens of size k goes to `top_k` of the `experts`. An expert gives
    swiglu(token @ gate_up[k, 2n]) @ down[n, k], and out[m, k] is the weighted sum of those.

    Each field is declared only here. The suite's keys, the columns, the flags and the filter follow from
    `FIELDS`, and a file that lacks a field has its default.
    """

    m: int
    n: int
    k: int
    dtype: str = option(
        "bf16",
        "The dtypes of --shape. Default: bf16.",
        "D",
        choices=DTYPES,
        spell=canonical_dtype,
        plural="dtypes",
        listed=True,
    )
    out_dtype: str = option(
        "",
        "The output types of --shape.",
        "D",
        choices=ELEMENTS,
        spell=canonical_dtype,
        listed=True,
        trait="to {}".format,
    )
    layout: str = option(
        "nt", "The layouts of --shape. Default: nt.", "L", choices=LAYOUTS, plural="layouts", listed=True
    )
    sparsity: str = option(
        "dense", "Makes A of --shape sparse.", "2:4", choices=SPARSITIES, spell=_spell_sparsity
    )
    batch: int = option(1, "The batch size of --shape.", "N")
    groups: Groups | None = option(  # noqa: RUF009
        None, "The groups of --shape: 8, or masked:4*64.", "G", kind=Groups, trait=_describe_groups
    )
    accumulate: bool = option(False, "Makes --shape add to its output.")
    scale_block: int = option(0, "How much of K one int4 scale of --shape covers. Default: 128.", "N")
    bias: bool = option(False, "Makes --shape add a bias.")
    activation: str = option(
        "none", "The activations of --shape: none, gelu or swiglu.", "F", choices=ACTIVATIONS, listed=True
    )
    quantize: bool = option(False, "Makes --shape quantise a bf16 A in the timed call.")
    fast_accum: bool = option(False, "Lets the fp8 sums of --shape stay in the tensor cores' accumulator.")
    op: str = option("gemm", "Makes --shape a whole expert layer.", "moe", choices=OPERATIONS)
    experts: int = option(0, "The experts of such a layer.", "N", trait="{} experts".format)
    top_k: int = option(0, "How many of them each token goes to.", "N", trait="top {}".format)
    routing: str = option("uniform", "How they are chosen: uniform or skewed.", "R", choices=ROUTINGS)

    def __post_init__(self) -> None:
        for name, field in FIELDS.items():
            field.check(getattr(self, name))
        for name, usual in self._chosen_by_dtype().items():
            object.__setattr__(self, name, getattr(self, name) or usual)
        if self.out_dtype not in (outputs := DTYPES[self.dtype].outputs):
            raise InputError(f"{self.dtype} gives out_dtype {' or '.join(outputs)}, not {self.out_dtype!r}")
        for find in (self._layer_conflict, self._format_conflict, self._epilogue_conflict, self._conflict):
            if conflict := find():
                raise InputError(conflict)

    def _chosen_by_dtype(self) -> dict[str, Any]:
        """The fields whose default depends on the dtype."""
        recipe = DTYPES[self.dtype]
        return {"out_dtype": recipe.outputs[0], "scale_block": next(iter(recipe.b_format.scale_blocks), 0)}

    def _layer_conflict(self) -> str | None:
        if self.op == "gemm":
            given = (name for name in _OF_A_LAYER if getattr(self, name) != OPTIONS[name].default)
            return next((f"{name} needs op: moe" for name in given), None)
        if not (self.experts and self.top_k):
            return "op: moe needs experts and top_k"
        if self.top_k > self.experts:
            return f"top_k is {self.top_k}, but there are only {self.experts} experts"
        if self.m * self.experts > MOST_CHOICES:
            return f"m times experts is above the limit of {MOST_CHOICES:,}"
        if not _has_layer_form(DTYPES[self.dtype]):
            return f"op: moe goes with {_dtypes_where(_has_layer_form)}, not {self.dtype}"
        if others := [name for name in self.unusual if name not in (*_OF_A_LAYER, "scale_block")]:
            return f"op: moe cannot be combined with {others[0]}"
        weights = DTYPES[self.dtype].b_format
        if weights.bits < 8 and self.n % (multiple := self.scale_block or weights.block[1] or 1):
            return f"op: moe in {self.dtype} needs n to be a multiple of {multiple}, not {self.n}"
        return None

    def _format_conflict(self) -> str | None:
        recipe = DTYPES[self.dtype]
        if name := next((name for name in self.unusual if not recipe.has(name)), ""):
            return f"{name} goes with {_dtypes_where(lambda other: other.has(name))}, not {self.dtype}"
        if self.scale_block not in (0, *(choices := recipe.b_format.scale_blocks)):
            return f"{self.dtype} takes a scale_block of {in_words(choices)}, not {self.scale_block}"
        if (weights := self.recipe.b_format).bits < 8:
            if self.layout[1] != "t":
                return f"{self.dtype} packs B along K, so it needs layout nt or tt"
            if self.k % (multiple := weights.block[1] or 8 // weights.bits):
                fitting = [block for block in choices if self.k % block == 0]
                hint = f"; a scale_block of {in_words(fitting)} would fit" if fitting else ""
                return f"{self.dtype} needs k to be a multiple of {multiple}, not {self.k}{hint}"
        if self.quantize and (self.sparse or self.layout[0] == "t"):
            return "quantize cannot be combined with 2:4 sparsity or a transposed A"
        return None

    def _epilogue_conflict(self) -> str | None:
        if not self.has_epilogue:
            return None
        what = "bias" if self.bias else self.activation
        if self.recipe.exact:
            return f"{what} needs floating-point results, which {self.dtype} has only with scales"
        if ELEMENTS[self.out_dtype].bits <= 8:
            return f"{what} needs an output wider than {self.out_dtype}"
        if self.accumulate or self.sparse:
            return f"{what} cannot be combined with accumulate or 2:4 sparsity"
        if self.n % ACTIVATIONS[self.activation]:
            return (
                f"{self.activation} needs an even n, half for the gate and half for its values, not {self.n}"
            )
        return None

    def _conflict(self) -> str | None:
        if self.accumulate and ELEMENTS[self.out_dtype].bits <= 8:
            return f"accumulate needs an output wider than {self.out_dtype}"
        if self.sparse:
            if not self.recipe.has_sparse_form:
                dtypes = _dtypes_where(lambda recipe: recipe.has_sparse_form)
                return f"2:4 sparsity goes with {dtypes}, not {self.dtype}"
            if self.k % 16:
                return f"2:4 sparsity needs k to be a multiple of 16, not {self.k}"
            if self.batch > 1 or self.groups:
                return "2:4 sparsity cannot be combined with batch or groups"
        if self.groups:
            if sum(self.groups.rows) != self.m:
                return f"the groups hold {sum(self.groups.rows)} rows, but m is {self.m}"
            if self.batch > 1 or self.accumulate or self.layout[0] == "t":
                return "groups cannot be combined with batch, accumulate or a transposed A"
        return None

    @property
    def recipe(self) -> DType:
        """The dtype's formats, with this problem's `scale_block`."""
        recipe = DTYPES[self.dtype]
        return _with_scale_block(recipe, self.scale_block) if self.scale_block else recipe

    @property
    def sparse(self) -> bool:
        return self.sparsity != "dense"

    @property
    def has_epilogue(self) -> bool:
        return self.bias or self.activation != "none"

    @property
    def unusual(self) -> dict[str, Any]:
        """The fields that set this problem apart from a default one of its shape and dtype."""
        usual = {"dtype": self.dtype, **self._chosen_by_dtype()}
        values = ((name, getattr(self, name), field.default) for name, field in OPTIONS.items())
        return {name: value for name, value, default in values if value != usual.get(name, default)}

    @property
    def features(self) -> frozenset[str]:
        """What a provider must know to be offered this problem: its dtype, and the fields that it sets.

        `fast_accum` only allows something, so a provider that has never heard of it is still right.
        """
        return frozenset([self.dtype, self.op, *self.unusual]) - {"gemm", "fast_accum", *_OF_A_LAYER}

    @property
    def requantizes(self) -> bool:
        """Whether this is a layer whose timed call quantises the input of each of its GEMMs."""
        return self.op == "moe" and self.recipe.a_scaling != "none"

    @property
    def gemms(self) -> tuple["Problem", ...]:
        """For a layer, one expert's gate_up and down on all m tokens; otherwise just this problem."""
        if self.op == "gemm":
            return (self,)
        gemm = partial(Problem, dtype=self.dtype, scale_block=self.scale_block, quantize=self.requantizes)
        return gemm(self.m, 2 * self.n, self.k, activation="swiglu"), gemm(self.m, self.k, self.n)

    @property
    def stored_rows(self) -> int:
        """The rows of `a` and `out`: m, plus any padding between groups."""
        return sum(self.groups.room) if self.groups else self.m

    @property
    def out_columns(self) -> int:
        """The columns of `out`: n, half of it with swiglu, or a layer's k."""
        return self.k if self.op == "moe" else self.n // ACTIVATIONS[self.activation]

    @property
    def a_format(self) -> Format:
        """How A arrives."""
        return Format(UNQUANTIZED) if self.quantize or self.requantizes else self.recipe.a_format

    @property
    def flops(self) -> int:
        """Real rows only; a sparse problem counts as its dense equivalent."""
        return 2 * self.batch * self.m * (self.top_k or 1) * sum(gemm.n * gemm.k for gemm in self.gemms)

    @property
    def matrices(self) -> int:
        """How many groups, experts or items of a batch have weights of their own."""
        return self.groups.count if self.groups else self.experts or self.batch

    @property
    def weight_bytes(self) -> int:
        """Those of each of the `matrices`, with their scales and zero points."""
        weights = self.recipe.b_format
        return sum(weights.data_bytes(g.n, g.k) + weights.scale_bytes(g.n, g.k) for g in self.gemms)

    @property
    def input_bytes(self) -> int:
        """What any kernel must read of A, B, scales and bias. Weights that get no row are never read."""
        a_format = self.a_format
        a = a_format.data_bytes(self.m, self.k)
        if self.sparse:
            a = a // 2 + self.m * self.k // 8
        a += a_format.scale_bytes(self.m, self.k)
        b = self.weight_bytes + self.bias * self.n * ELEMENTS[self.out_dtype].bits // 8
        used = sum(map(bool, self.groups.rows)) if self.groups else 1
        if self.op == "moe":
            a += 8 * self.m * self.top_k  # an int32 id and a float32 weight
            used = experts_touched(self.m, self.experts, self.top_k, self.routing)
        return self.batch * (a + used * b)

    @property
    def output_bytes(self) -> int:
        return cdiv(self.batch * self.m * self.out_columns * ELEMENTS[self.out_dtype].bits, 8)

    @property
    def bytes_moved(self) -> int:
        """The least memory traffic: inputs read once, the output written (and read, to accumulate)."""
        return self.input_bytes + self.output_bytes * (2 if self.accumulate else 1)

    def misaligned(self, alignment: int = 16, output: bool = True) -> str | None:
        """Name a matrix whose stored rows are not a multiple of `alignment` bytes, as TMA needs."""
        recipe = self.recipe
        rows = [
            ("A", recipe.a, "k" if self.layout[0] == "n" else "m"),
            ("B", recipe.b, "n" if self.layout[1] == "n" else "k"),
            *([("the output", self.out_dtype, "n")] if output else []),
        ]
        for matrix, element, side in rows:
            multiple = 8 * alignment // ELEMENTS[element].bits
            if matrix == "the output":
                multiple *= ACTIVATIONS[self.activation]
            if getattr(self, side) % multiple:
                return (
                    f"rows of {matrix} must be {alignment}-byte aligned: "
                    f"{side.upper()}={getattr(self, side)} is not a multiple of {multiple}"
                )
        return None

    @property
    def traits(self) -> str:
        """`unusual`, in words."""
        return " ".join(OPTIONS[name].describe(value) for name, value in self.unusual.items())

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} {self.dtype} {self.traits}".strip()

    def to_dict(self) -> dict[str, Any]:
        """The problem's columns of a results table."""
        return {name: field.to_cell(getattr(self, name)) for name, field in FIELDS.items()}

    @classmethod
    def from_dict(cls, row: Mapping[Any, Any]) -> "Problem":
        """The problem of a results row; other columns are ignored."""
        given = {name: field.from_cell(row[name]) for name, field in OPTIONS.items() if name in row}
        return cls(int(row["m"]), int(row["n"]), int(row["k"]), **given)


FIELDS = fields_of(Problem)
OPTIONS = {name: field for name, field in FIELDS.items() if name not in ("m", "n", "k")}
