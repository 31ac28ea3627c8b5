"""The sums of the columns that a formula computes with. A model fills a gap in new rows with their mean."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from samplegd.design.design import Design
from samplegd.formula.syntax import Expression, leaves
from samplegd.scan.totals import Encoded, Shape, Totals


def averaged_inputs(design: Design) -> dict[str, Expression]:
    """Return the columns of numbers and dates that the products' numbers are computed from, by name."""
    read = (leaf for term in design.products for factor in term.numbers for leaf in leaves(factor.expression))
    return {leaf[1]: leaf for leaf in read if leaf[0] != "label"}


@dataclass(frozen=True)
class InputSums(Totals):
    """The weighted sum of each of the `averaged_inputs`. One missing value makes it NaN."""

    design: Design

    def shapes(self) -> Mapping[str, Shape]:
        return {"input_sums": (len(averaged_inputs(self.design)),)}

    def add(self, rows: Encoded, *arrays: np.ndarray) -> None:
        inputs = rows.encoder.inputs
        for j, (name, leaf) in enumerate(averaged_inputs(self.design).items()):
            arrays[0][j] += inputs.value(leaf, name)[rows.rows] @ rows.block.weights
