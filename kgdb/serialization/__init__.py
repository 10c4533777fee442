"""Model directories, checkpoints, and migrations of earlier formats."""
