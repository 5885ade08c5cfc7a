"""The networks. Tensors are channels-last and times are in rows.

Axes: B videos, T rows, D model width, C classes, P pyramid points, N candidates, K votes.
"""
