"""Annotation and feature files <-> the core types."""
