"""Label Studio: its label config, its regions, and its API."""
