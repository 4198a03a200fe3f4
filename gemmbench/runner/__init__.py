"""A whole run: the queue, compiling, tuning and the records."""
