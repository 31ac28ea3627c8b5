"""The samplegd command line: one thin module per job."""
