"""The only place where steps are composed into jobs."""
