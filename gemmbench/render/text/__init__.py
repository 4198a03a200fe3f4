"""For the terminal, and Markdown."""
