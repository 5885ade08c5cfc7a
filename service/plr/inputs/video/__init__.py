"""A video file -> a feature array on a time grid."""
