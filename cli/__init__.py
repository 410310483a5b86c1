"""The `afra` command, a module per subcommand."""
