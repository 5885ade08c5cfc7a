"""The networks that move a segment's edges and judge it: the edge model, its evidence, and PLSR around them."""
