"""A fingerprint of a provider's code, kernels included, so that a change to it is never missed."""

import ast
import hashlib
import inspect
import sys
from pathlib import Path

_CODE = (".py", ".cu", ".cuh", ".hip", ".c", ".cpp", ".h", ".hpp", ".so")


def source_hash(provider: type) -> str:
    """Its whole package, or its file with the neighbours that it imports. Empty for a class with no file."""
    top = sys.modules.get(provider.__module__.partition(".")[0])
    if top is None or top.__name__ == "__main__":
        return ""
    if hasattr(top, "__path__"):
        files = sorted(
            path for folder in top.__path__ for path in Path(folder).rglob("*") if path.suffix in _CODE
        )
    else:
        files = with_neighbours(Path(inspect.getfile(top)))
    digest = hashlib.sha256()
    for path in files:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def with_neighbours(first: Path) -> list[Path]:
    """A provider file, and the files beside it that it imports or names."""
    files = [first]
    for path in files:  # grows as it goes
        for node in _nodes(path):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
            found = [first.with_name(name.partition(".")[0] + ".py") for name in names]
            found += [
                path
                for name in names
                for path in sorted(first.with_name(name.partition(".")[0]).rglob("*.py"))
            ]
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(_CODE):
                found.append(first.parent / node.value[-200:])  # a kernel that it compiles or loads by name
            files += [path for path in dict.fromkeys(found) if path not in files and path.is_file()]
    return files


def _nodes(path: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(path.read_bytes()))) if path.suffix == ".py" else []
    except (SyntaxError, ValueError):  # loading it reports that
        return []
