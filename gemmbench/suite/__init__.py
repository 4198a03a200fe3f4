"""Suites: which problems to measure, with which providers and pinned configs."""
