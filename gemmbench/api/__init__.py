"""The public functions, which the commands call."""
