"""Factors with millions of levels, absorbed or shrunk, and standard errors that are clustered by such factors."""
