"""From class posteriors or detections to activity records."""
