"""Row filters: `parser` reads the text, `literals` gives its values the columns' types, and `conditions` test rows."""

from samplegd.data.filters.conditions import Filter, Junction, TextTest, residual
from samplegd.data.filters.parser import parse_filters

__all__ = ["Filter", "Junction", "TextTest", "parse_filters", "residual"]
