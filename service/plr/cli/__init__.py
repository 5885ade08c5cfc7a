"""The `plr` command, one file a subcommand. Each imports its heavy parts only when it runs."""
