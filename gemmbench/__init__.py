"""Checked, fair GEMM benchmarks. __init__.pyi lists the public names, and docs/python.md describes them.

They are imported on first use, so that reading results needs no torch and `--help` is quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
