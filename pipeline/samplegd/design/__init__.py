"""From rows to the design matrix.

`roles` chooses the `terms` that make up a `design`. In training, `encoding` turns the chosen `rows` into blocks. After
it, `predictor` applies fitted coefficients to new rows.
"""
