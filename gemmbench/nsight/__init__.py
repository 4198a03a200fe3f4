"""Providers' calls under Nsight Compute and compute-sanitizer."""
