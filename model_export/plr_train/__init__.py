"""Trains the detector and refiner with torch, and exports them as an ONNX bundle."""
