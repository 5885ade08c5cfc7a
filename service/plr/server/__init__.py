"""The HTTP service. It moves bytes and reports errors; the engine does the work."""
