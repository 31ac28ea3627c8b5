"""The first read of the data: peek at it, plan, and gather its moments and candidate rows."""
