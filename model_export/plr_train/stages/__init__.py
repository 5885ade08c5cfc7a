"""The stages of a training run, and what it keeps on disk."""
