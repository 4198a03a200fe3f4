"""Judge a history of runs: fit each row, list the open problems, and accept them. Nothing here draws."""
