"""From a video file to features: its frames, the motion between them, and what an encoder sees in them."""
