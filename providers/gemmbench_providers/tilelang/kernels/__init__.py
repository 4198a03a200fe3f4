"""One kernel a folder, with its config, code and launcher; `parts` and `scheduler` have what they share."""
