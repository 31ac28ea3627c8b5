"""The entry point of `python -m samplegd_jobs`."""

from samplegd_jobs.main import main

main()
