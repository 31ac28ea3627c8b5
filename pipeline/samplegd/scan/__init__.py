"""Statistics that merge, and the one sweep that gathers any set of them."""
