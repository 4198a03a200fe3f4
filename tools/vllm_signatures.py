"""Write the parameters of the vLLM functions that the provider calls, from the wheels of some releases.

pip download --no-deps vllm==0.26.0; python tools/vllm_signatures.py vllm-*.whl > tests/fixtures/vllm.json
"""

import ast
import json
import re
import sys
import zipfile
from pathlib import Path

from gemmbench_providers.vendors.vllm import library


def parameters(wheel: zipfile.ZipFile, name: str) -> str:
    """Their names, with `=` after each that has a default."""
    place, _, function = name.partition(".")
    path = library.MODULES[place].replace(".", "/")
    source = wheel.read(f"{path}.py" if f"{path}.py" in wheel.namelist() else f"{path}/__init__.py")
    (found,) = (
        n.args for n in ast.parse(source).body if isinstance(n, ast.FunctionDef) and n.name == function
    )
    required = len(found.args) - len(found.defaults)
    marks = [index >= required for index in range(len(found.args))] + [
        d is not None for d in found.kw_defaults
    ]
    return " ".join(
        arg.arg + "=" * mark for arg, mark in zip(found.args + found.kwonlyargs, marks, strict=True)
    )


provider = "".join(path.read_text() for path in Path(library.__file__).parent.glob("*.py"))
names = sorted(set(re.findall(rf'"((?:{"|".join(library.MODULES)})\.\w+)"', provider)))
releases = {Path(path).name.split("-")[1]: zipfile.ZipFile(path) for path in sys.argv[1:]}
print(
    json.dumps(
        {v: {name: parameters(wheel, name) for name in names} for v, wheel in releases.items()}, indent=1
    )
)
