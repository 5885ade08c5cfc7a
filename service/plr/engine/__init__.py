"""Runs a model: the bundle, its ONNX sessions, the pipeline and the public `Refiner`."""
