"""The Python function of each command. Each returns the JSON that `--json` prints."""
