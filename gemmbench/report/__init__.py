"""Tables, comparisons and plots from run folders. Nothing here needs torch or a GPU."""
