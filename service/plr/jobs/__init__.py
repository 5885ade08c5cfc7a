"""Running batch jobs. Redis carries only ids; the rest is in the store."""
