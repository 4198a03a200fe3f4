"""Bring the generated parts of the docs up to date.

    python tools/update_docs.py [--check]

A table of doc_tables.py stands between `<!-- table: NAME -->` and `<!-- end -->`. The commands of a console
block that follows `<!-- output -->` are run again. With --check, nothing is written, and the exit status
is 1 if a page is out of date.
"""

import contextlib
import io
import re
import shlex
import subprocess
import sys

from doc_tables import ROOT, TABLES
from gemmbench.cli import invoke


def output_of(command: str) -> str:
    program, *words = shlex.split(command)
    if program != "gemmbench":
        return subprocess.run(
            command, shell=True, cwd=ROOT, check=True, capture_output=True, text=True
        ).stdout
    with contextlib.chdir(ROOT), contextlib.redirect_stdout(io.StringIO()) as text:
        if status := invoke(words):
            raise RuntimeError(f"{command} exited with {status}")
    return re.sub(r"\x1b\[[\d;]*m", "", text.getvalue())  # FORCE_COLOR colours even a file


def run_again(block: re.Match[str]) -> str:
    commands = re.findall(r"^\$ (.*)", block[0], re.M)
    transcript = "".join(f"$ {command}\n{output_of(command)}" for command in commands)
    return block[1] + re.sub(r" +\n", "\n", transcript) + "```"


def main(check: bool) -> int:
    stale = []
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        old = path.read_text(encoding="utf-8")
        new = re.sub(
            r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)",
            lambda m: f"{m[1]}{TABLES[m[2]]()}\n{m[3]}",
            old,
            flags=re.S,
        )
        new = re.sub(r"(<!-- output -->\n```console\n).*?```", run_again, new, flags=re.S)
        if new != old:
            stale.append(path.name)
            if not check:
                path.write_text(new, encoding="utf-8")
    print(f"{'out of date' if check else 'updated'}: {', '.join(stale) or 'nothing'}")
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main("--check" in sys.argv))
