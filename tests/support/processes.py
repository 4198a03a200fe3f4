"""Kept apart from helpers.py, for scripts that need no torch."""

import sys

import psutil

COMMAND = [sys.executable, "-P", "-m", "gemmbench"]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
