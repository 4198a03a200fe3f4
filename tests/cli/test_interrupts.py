import subprocess
import sys

import pytest

# Sends the signal as a module is about to be imported, in one of the places where it can land.
PROGRAM = """
import signal, sys

signal.signal(signal.SIGINT, signal.default_int_handler)

def plain():
    signal.raise_signal(signal.{name})

def in_a_finaliser():
    type("Lock", (), {{"__del__": lambda self: plain()}})()

def in_an_extension():
    try:
        plain()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None

def hook(event, args, waiting=[{where}]):
    if event == "import" and args[0] == "{module}" and waiting:
        waiting.pop()()

sys.addaudithook(hook)
from gemmbench.cli import main
main()
"""


@pytest.mark.parametrize(
    ("module", "where", "name"),
    [
        ("typer", "plain", "SIGINT"),
        ("typer", "plain", "SIGTERM"),
        ("typer", "in_a_finaliser", "SIGINT"),
        ("typer", "in_an_extension", "SIGINT"),
        ("yaml", "plain", "SIGINT"),
    ],
)
def test_an_interrupt_during_start_up_is_one_line(module, where, name):
    program = PROGRAM.format(module=module, where=where, name=name)
    done = subprocess.run(
        [sys.executable, "-P", "-c", program, "cases", "smoke"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "Interrupted.\n")
