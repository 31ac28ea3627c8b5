"""Data to try the product on, and published experiments to reproduce with it."""
