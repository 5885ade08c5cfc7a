"""Training videos: loading, augmentation and generated demo data."""
