"""One kernel a file; `parts` has the steps that they share."""
