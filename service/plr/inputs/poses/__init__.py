"""Pose tables from DeepLabCut and SLEAP: their files, the animals in them, and their features."""
