"""Drive worker processes through a suite and record what they find. Only `service` imports torch."""
