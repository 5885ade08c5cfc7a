"""Improving a whole set of imperfect labels, with no exact ones to learn from."""
