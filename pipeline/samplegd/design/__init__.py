"""From columns to terms to blocks: the design matrix, and the rows that go into it."""
