"""The `plr` command. It parses and prints. What is slow to import is imported by the commands that need it."""
