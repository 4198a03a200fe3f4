"""Everything that touches tensors: it runs in the worker process."""
