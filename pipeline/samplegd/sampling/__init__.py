"""Which rows form the sample, and with what weights."""
