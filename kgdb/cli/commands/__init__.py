"""The commands. Each imports the Python API only when it runs, so that `--help` is fast."""
