"""DeepGEMM's switch for programmatic dependent launch."""

from collections.abc import Callable
from typing import Any

from gemmbench import Unsupported


def with_pdl(gemm: Callable[..., None], pdl: bool, library: Any) -> Callable[..., None]:
    """There is one switch for the process, so each call sets it and puts it back."""
    if not hasattr(library, "set_pdl"):
        if pdl:
            raise Unsupported("this DeepGEMM has no dependent launch")
        return gemm
    get_pdl, set_pdl = library.get_pdl, library.set_pdl

    def call(*operands: Any) -> None:
        before = get_pdl()
        set_pdl(pdl)
        try:
            gemm(*operands)
        finally:
            set_pdl(before)

    return call
