"""Base classes, layers and initializers that the models are built from."""
