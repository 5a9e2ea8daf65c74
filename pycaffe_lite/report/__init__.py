"""One HTML page that says how good a classifier is, and where it goes wrong."""
