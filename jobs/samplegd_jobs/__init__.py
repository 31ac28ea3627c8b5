"""The command line. `catalog` declares the jobs, `app` parses a command, and `execute` hands it to `runs`."""
