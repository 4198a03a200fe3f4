"""The command line: each command is a thin call into `gemmbench.api`."""

import io
import signal
import sys

from gemmbench.cli.commands import app
from gemmbench.cli.options import with_ray_address
from gemmbench.errors import GemmbenchError


def main() -> None:
    # A scheduler's SIGTERM is treated like Ctrl-C, so that the workers and their compilers go too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(
        sys.stdout, io.TextIOWrapper
    ):  # a label that the terminal cannot show must not cost the output
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(with_ray_address(sys.argv[1:]), prog_name="gemmbench")
    except GemmbenchError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
