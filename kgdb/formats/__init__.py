"""File formats: converts bytes to batches of rows or quads, and back."""
