"""The lines of a summary that are about absorbed and shrunk factors, and clustered errors. They show no level."""

from collections.abc import Iterator

from samplegd.report.parts import Fact, Record
from samplegd.report.wording import counted, shown


def factor_facts(fit: Record) -> Iterator[Fact]:
    """Yield the factors and the clusters of a fit, with any advice about them."""
    for name, factor in fit.get("factors", {}).items():
        levels = f"{name}: {counted(factor['levels'], 'level')}"
        if factor["kind"] == "shrunk":
            yield (
                "Shrunk",
                f"{levels}, sd {shown(factor['sd'], 3)} ({'estimated' if factor['sd_estimated'] else 'given'})",
            )
        else:
            yield "Absorbed", levels
        if factor["few_rows"]:
            rows = fit["rows"] / factor["levels"]
            yield "Biased", f"{name} has only {rows:.1f} rows for each level, which inflates a binomial's coefficients"
    if clusters := fit.get("clusters"):
        yield (
            "Errors",
            "clustered by " + " and ".join(f"{name} ({counted(n, 'cluster')})" for name, n in clusters.items()),
        )
    many = [name for name, reason in fit.get("left_out", {}).items() if reason.startswith("text with over")]
    if many and not (len(fit["classes"]) > 2 or fit.get("robust") or clusters):
        yield "Hint", f"--shrink {','.join(many[:3])} would use text that has too many levels for a category"
