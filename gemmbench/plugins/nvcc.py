"""Build a CUDA file into a shared library, and keep it until the file or a header changes."""

import fcntl
import hashlib
import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from gemmbench.core.errors import CompileError, InputError
from gemmbench.core.files import cache_folder, write_atomically
from gemmbench.plugins.source import digest_of

_ENTRY_POINT = Path(__file__).with_name("entry_point.cuh")
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH")


class Build(NamedTuple):
    library: Path
    digest: str
    """Of the compiler's version, the flags, the source and every header."""
    version: str
    remarks: str
    """The compiler's warnings, and what -Xptxas=-v reports."""


def build(nvcc: str, source: Path, capability: int) -> Build:
    """Raises CompileError, with all that nvcc printed."""
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=True).stdout
    version = "nvcc " + "".join(re.findall(r", V([\d.]+)", banner))
    flags = [*_usual_flags(capability), *own_flags(source)]
    recipe = repr((version, flags, [os.environ.get(name) for name in _VARIABLES]))
    folder = cache_folder() / "cuda" / hashlib.sha256(os.fsencode(f"{source}{recipe}")).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # whoever comes second waits, and finds the library
        digest = _cached(folder, recipe) or _compile([nvcc, *flags], source, folder, recipe)
    remarks = (folder / f"{digest}.txt").read_text("utf-8")
    return Build(folder / f"{digest}.so", digest, version, remarks)


def _cached(folder: Path, recipe: str) -> str | None:
    try:
        digest = digest_of(json.loads((folder / "inputs.json").read_bytes()), recipe)
    except (OSError, ValueError):  # never built, or a header has gone
        return None
    return digest if all((folder / f"{digest}{suffix}").is_file() for suffix in (".so", ".txt")) else None


def _compile(command: list[str], source: Path, folder: Path, recipe: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        draft, rule, start = Path(scratch, "library.so"), Path(scratch, "rule"), time.time()
        files = ["-include", str(_ENTRY_POINT), f"./{source.name}", "-o", str(draft), "-MD", "-MF", str(rule)]
        remarks = _nvcc([*command, *files], source)
        inputs = [str(source.parent / name) for name in _prerequisites(os.fsdecode(rule.read_bytes()))]
        digest = digest_of(inputs, recipe)
        # A file that was saved during the build must not pass for the one that was built.
        if saved := [name for name in inputs if start <= os.path.getmtime(name) <= time.time()]:
            raise InputError(f"{saved[0]} was saved while nvcc was reading it; run again")
        write_atomically(
            {
                folder / f"{digest}.so": draft.read_bytes(),
                folder / f"{digest}.txt": remarks,
                folder / "inputs.json": json.dumps(inputs),
            }
        )
    return digest


def _usual_flags(capability: int) -> list[str]:
    arch = f"{capability}{'a' * (capability >= 90)}"  # wgmma and its successors need the card's own target
    target = f"-gencode=arch=compute_{arch},code=[sm_{arch},compute_{arch}]"
    # The last two keep two versions of one file from sharing functions or static variables.
    return [target, "-O3", "-lineinfo", "-shared", "-Xcompiler=-fPIC,-fno-gnu-unique", "-Xlinker=-Bsymbolic"]


def own_flags(source: Path) -> list[str]:
    """From the file's lines of the form `// nvcc: -I../cutlass/include -lcuda`."""
    flags = []
    for number, line in enumerate(source.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if found := re.match(r"\s*//\s*nvcc:(.*)", line):
            try:
                flags += shlex.split(found[1])
            except ValueError as error:
                raise InputError(f"{source.name}:{number}: cannot read these flags: {error}") from None
    return flags


def _nvcc(command: list[str], source: Path) -> str:
    done = subprocess.run(command, cwd=source.parent, capture_output=True, text=True, errors="replace")
    if done.returncode:
        output = (done.stderr or done.stdout).strip()
        first = next((line for line in output.splitlines() if re.search("error|fatal", line)), output)
        raise CompileError(f"nvcc failed: {first}", output)
    return done.stdout + done.stderr


def _prerequisites(rule: str) -> list[str]:
    """The files in a make rule, where a backslash goes before a space in a name."""
    names = re.findall(r"(?:\\ |[^\s\\])+", rule.partition(" : ")[2])
    return [name.replace("\\ ", " ") for name in names]
