"""The suites that ship with gemmbench."""
