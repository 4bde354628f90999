"""One file for each source of rows."""
