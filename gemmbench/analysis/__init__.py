"""What the results say: winners, comparisons, totals and differences. Nothing here draws."""
