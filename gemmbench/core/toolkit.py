"""Find the CUDA toolkit's programs."""

import os
import shutil


def find_tool(name: str) -> str | None:
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), f"{home}/bin"]))


def not_found(name: str) -> str:
    return f"{name} is not on the PATH or in $CUDA_HOME/bin; it comes with the CUDA toolkit"
