"""Stored features and batch jobs. The store is the truth; Redis carries only ids."""
