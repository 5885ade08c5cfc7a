"""One set of labels from the work of several people."""
