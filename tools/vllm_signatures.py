"""Write the parameters of the vLLM functions that the provider calls, from the wheels of some releases.

pip download --no-deps vllm==0.26.0; python tools/vllm_signatures.py vllm-*.whl > tests/fixtures/vllm.json
"""

import ast
import json
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

from gemmbench_providers.vendors.vllm import library


def parameters(wheel: zipfile.ZipFile, name: str) -> str:
    """Their names, with `=` after each that has a default."""
    place, function, method = [*name.split("."), ""][:3]
    path = library.MODULES[place].replace(".", "/")
    source = wheel.read(f"{path}.py" if f"{path}.py" in wheel.namelist() else f"{path}/__init__.py")
    found: Any
    (found,) = (n for n in ast.parse(source).body if getattr(n, "name", "") == function)
    if isinstance(found, ast.ClassDef):
        method = method or "__init__"
        members = {getattr(n, "name", ""): n for n in found.body}
        if method not in members:  # a dataclass
            fields = (n for n in found.body if isinstance(n, ast.AnnAssign))
            return " ".join(ast.unparse(n.target) + "=" * (n.value is not None) for n in fields)
        found = members[method]
        del found.args.args[0]
    found = found.args
    required = len(found.args) - len(found.defaults)
    marks = [index >= required for index in range(len(found.args))] + [
        d is not None for d in found.kw_defaults
    ]
    return " ".join(
        arg.arg + "=" * mark for arg, mark in zip(found.args + found.kwonlyargs, marks, strict=True)
    )


provider = "".join(path.read_text() for path in Path(library.__file__).parent.glob("*.py"))
names = sorted(set(re.findall(rf'"((?:{"|".join(library.MODULES)})\.[\w.]+)"', provider)))
names.append("triton_moe.TritonExperts.apply")
releases = {Path(path).name.split("-")[1]: zipfile.ZipFile(path) for path in sys.argv[1:]}
print(
    json.dumps(
        {v: {name: parameters(wheel, name) for name in names} for v, wheel in releases.items()}, indent=1
    )
)
