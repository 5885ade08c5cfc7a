"""Sensor signals: even samples from uneven ones, and rows of features from those."""
