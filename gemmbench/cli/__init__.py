"""The command line: each command is a thin call into the public functions.

Nothing slow is imported before `main` has taken charge of Ctrl-C.
"""

import atexit
import contextlib
import errno
import io
import os
import signal
import sys
import warnings

_INTERRUPTED = 130
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPIPE)
_MEASURING = ("run", "compare", "tune", "nightly", "check", "profile", "providers")


def main() -> None:
    signals = []

    def interrupt(number: int, frame: object) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    try:
        # A scheduler's SIGTERM is treated like Ctrl-C, so that the workers and their compilers go too.
        signal.signal(signal.SIGTERM, interrupt)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, interrupt)
        sys.unraisablehook = _interrupt_again
        _start_torch_early(sys.argv[1:])
        status = invoke(sys.argv[1:])
    except BaseException:
        if not signals:  # in the middle of an import, an interrupt can turn into any exception
            raise
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):  # the exit handlers would print a traceback
            atexit.register(signal.signal, number, signal.SIG_IGN)
    if signals:
        print("Interrupted.", file=sys.stderr)
    sys.exit(_INTERRUPTED if signals else status)


def _start_torch_early(words: list[str]) -> None:
    """Importing torch is most of a short run, so it begins before the command line has even been parsed."""
    command, *rest = words or [""]
    stored = command == "compare" and any(os.path.isfile(os.path.join(word, "run.json")) for word in rest)
    if (
        command in _MEASURING
        and not stored
        and not any(word.startswith(("--help", "--ray")) for word in rest)
    ):
        from gemmbench.workers.process import SERVER

        with contextlib.suppress(OSError):  # the first worker meets the same error, and reports it
            SERVER.start_early()


def _interrupt_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops an interrupt that arrives in a finaliser, of which every import runs one."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)
        return
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01)


def invoke(words: list[str]) -> int | str | None:
    """Run one command, and return its exit status."""
    from gemmbench.cli.commands import app
    from gemmbench.cli.options import with_ray_address
    from gemmbench.core.errors import GemmbenchError

    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that cannot be shown must not cost the output
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            try:
                app(with_ray_address(words), prog_name="gemmbench")
            finally:
                print(end="", flush=True)
    except SystemExit as done:
        return done.code
    except GemmbenchError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        if error.errno not in _CANNOT_WRITE:
            raise
        if error.errno != errno.EPIPE:
            print(f"error: {error.filename or 'cannot write the output'}: {error.strerror}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries the output again as it exits
        return 1
    return 0
