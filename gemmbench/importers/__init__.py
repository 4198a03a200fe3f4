"""Suites from model configs, traces, logs and tables. A format is one module, listed in `formats`."""
