"""From torch to ONNX: a run's networks, their faster forms, and pretrained frame encoders."""
