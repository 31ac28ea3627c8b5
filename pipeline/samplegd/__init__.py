"""Generalized linear models on Parquet that is larger than memory."""

__version__ = "0.1.0"
