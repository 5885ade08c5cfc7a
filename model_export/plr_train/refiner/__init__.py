"""The networks that move a segment's edges and judge it: the edge model, the region head, and PLSR around them."""
