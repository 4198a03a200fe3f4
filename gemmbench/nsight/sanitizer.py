"""Call a provider under compute-sanitizer."""

from gemmbench.analysis.verdicts import Sanitized
from gemmbench.core.device import Device
from gemmbench.core.errors import NothingMeasuredError
from gemmbench.core.toolkit import find_tool, not_found
from gemmbench.nsight.tools import HEADING, Calls, run_under

TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
_PREFIX = "========="
_LAST_LINES = 8


def find_sanitizer(device: Device) -> str:
    if device.vendor != "nvidia":
        raise NothingMeasuredError(f"compute-sanitizer needs an NVIDIA GPU, and the device is {device.name}")
    if not (program := find_tool("compute-sanitizer")):
        raise NothingMeasuredError(not_found("compute-sanitizer"))
    return program


def sanitize(program: str, tool: str, calls: Calls, timeout: float) -> Sanitized:
    command = [program, f"--tool={tool}", "--error-exitcode=1", "--print-limit=3", "--show-backtrace=device"]
    command += ["--report-api-errors=no"]  # torch and cuBLAS try calls that may fail
    command += ["--padding=4096"] * (tool == "memcheck")  # or an overrun could land in the next tensor
    # With its cache, torch would put many tensors into one allocation, whose bounds are all that is checked.
    status, output = run_under(command, calls, timeout, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    return Sanitized(tool, status == 0, findings(output, status))


def findings(output: str, status: int) -> str:
    """The tool's own lines, under the problem being called; and the program's last, if it failed."""
    lines, others, heading = [], [], []
    for line in output.splitlines():
        text = line.removeprefix(_PREFIX).removeprefix(" ").rstrip()
        if line.startswith(HEADING):
            heading = [f"{line.removeprefix(HEADING)}:"]
        elif not line.startswith(_PREFIX):
            others.append(line)
        elif "SUMMARY" in text:
            lines.append(text)
        elif text and text != "COMPUTE-SANITIZER":
            lines += [*heading, text]
            heading = []
    explained = status == 0 or any(line.lstrip().startswith("at ") for line in lines)
    return "\n".join(lines if explained else [*lines, *others[-_LAST_LINES:]])
