"""Parquet and frames in, encoded blocks out."""
