"""Run folders. Nothing here needs torch or a GPU."""
