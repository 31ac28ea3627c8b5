"""What a run with `--state` keeps for the next one."""
