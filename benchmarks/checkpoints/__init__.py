"""Loading and saving checkpoints, beside the loaders that are installed."""
