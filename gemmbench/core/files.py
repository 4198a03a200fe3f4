"""Read and replace files, and tell gemmbench's own from the user's."""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from gemmbench.core.errors import GemmbenchError, InputError

_PAGE_MARK = '<meta name="generator" content="gemmbench">'


def read_bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def decode(data: bytes, path: Path) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not {error.encoding} text; save the file as UTF-8") from None


def head(path: Path, size: int = 4096) -> str:
    """The start of a file, by which to tell who wrote it. Empty if it is no plain file."""
    data = read_bytes(path, size) if os.path.isfile(path) else b""
    return data.decode(json.detect_encoding(data), errors="replace")


def is_page(path: Path) -> bool:
    return _PAGE_MARK in head(path, 1024)


def not_ours(path: Path, what: str, flag: str = "--out") -> InputError:
    return InputError(f"{path} exists and is not a gemmbench {what}; move it, or choose another {flag}")


def write_atomically(files: Mapping[Path, str | bytes], advice: str = "") -> None:
    """No file is replaced until all the new ones are whole on the disk. `advice` ends the error message."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            data = content.encode(errors="replace") if isinstance(content, str) else content
            if path.exists() and not path.is_file():  # such as /dev/stdout, which must stay what it is
                path.write_bytes(data)
                continue
            drafts[path] = Path(os.path.realpath(path)).with_name(f".gemmbench-{secrets.token_hex(6)}")
            _write_draft(drafts[path], data, path)
        for path, draft in drafts.items():
            draft.replace(os.path.realpath(path))
    except OSError as error:
        raise GemmbenchError(f"cannot write {path}: {error.strerror}. {advice}".rstrip(". ")) from None
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _write_draft(draft: Path, data: bytes, original: Path) -> None:
    draft.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("xb") as file:
        if original.exists():
            original.open("ab").close()  # renaming would pass over a write protection
            shutil.copymode(original, draft)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def append(path: Path, data: bytes) -> None:
    """Add all of `data` or none of it, from the start of a line. Writers of one file take turns."""
    with path.open("a+b", buffering=0) as file:
        with contextlib.suppress(OSError):  # a network file system without locks
            fcntl.flock(file, fcntl.LOCK_EX)
        size = file.seek(0, os.SEEK_END)
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            data = b"\n" + data
        try:
            while data:
                data = data[file.write(data) :]
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(size)
            raise


def remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise GemmbenchError(f"cannot remove the outdated {path}: {error.strerror}") from None


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gemmbench"
