"""Give a torch module's linear layers a run's winners."""
