"""What `--state` keeps between runs, so that unchanged files are not read again.

An *entry* is the stored survey of some row groups, and the *index* holds the plan that all entries share.
"""
