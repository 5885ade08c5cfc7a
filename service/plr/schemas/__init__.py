"""Requests and replies by subject, shared by HTTP, the client and the Python API. Times are in seconds."""
