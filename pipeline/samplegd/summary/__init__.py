"""Mergeable summaries of the data, and the PCA that follows from them."""
