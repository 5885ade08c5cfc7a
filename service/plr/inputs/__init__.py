"""Recordings of every kind, and how they become a model's features."""
