"""Values and maths that every other layer shares."""
