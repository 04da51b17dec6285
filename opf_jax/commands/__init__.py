"""One function for each `opf` command."""
