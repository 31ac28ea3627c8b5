"""From rows to the design matrix.

`roles` chooses the `terms` that make up a `design`. With a formula, `binding` makes each a `product` of `factors`. A
`coder` turns rows into the design's columns. In training, `encoding` adds the target of the chosen `rows` to make
blocks. After it, `predictor` applies fitted coefficients to new rows.
"""
