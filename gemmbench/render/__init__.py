"""Results in words, tables, plots, pages and exports. Nothing here judges."""
