"""Published results, computed again through the real pipeline."""
