"""What refining decides in NumPy, once the networks have given their evidence."""
