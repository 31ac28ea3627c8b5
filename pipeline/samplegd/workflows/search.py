"""The values that `tune` tries, and the candidates that follow from them. It imports nothing heavy."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from operator import attrgetter
from typing import Any

from samplegd.errors import InputError, nearest
from samplegd.options import BATCHED, PROXIMAL, SPECS, Options, flag, spelled

TUNED = ("solver", "sample_size", "variance", "learning_rate", "batch_size")
DEFAULT_SOLVERS = ("batch", "lbfgs", "minibatch", "adam")
DEFAULT_VARIANCES = (0.8, 0.9, 0.99)
DEFAULT_DIVISORS = (16, 4, 1)  # of the automatic sample size
MOST_CANDIDATES = 1000
DRAWS = 50  # for each trial, before a random search accepts that it has found every distinct candidate


@dataclass(frozen=True)
class Search:
    """Values by option name. "LOW:HIGH" is a range to draw from. A rate or a batch size may be "auto"."""

    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    trials: int | str | None = None  # draw this many candidates at random, in place of the whole grid

    def candidates(self, options: Options, sample_size: int | None) -> list[Options]:
        """Return `options` with each combination of the values. `sample_size` is the automatic one, once known."""
        values, key = self._values(options, sample_size), attrgetter(*TUNED)
        if self.trials is None:
            _check_grid(values)
            grid = (with_values(options, dict(zip(values, each, strict=True))) for each in product(*values.values()))
            return list({key(each): each for each in grid}.values())
        if not (str(self.trials).isdecimal() and 0 < int(self.trials) <= MOST_CANDIDATES):
            raise InputError(f"--trials must be a whole number from 1 to {MOST_CANDIDATES:,}, not {self.trials!r}.")
        generator, found = random.Random(options.seed), dict[tuple[Any, ...], Options]()
        for _ in range(DRAWS * int(self.trials)):
            drawn = with_values(options, {n: _drawn(n, generator.choice(own), generator) for n, own in values.items()})
            found[key(drawn)] = drawn
            if len(found) == int(self.trials):
                break
        return list(found.values())

    def _values(self, options: Options, sample_size: int | None) -> dict[str, Sequence[Any]]:
        """Return the values by option. If they leave no choice, the options that were not given get defaults."""
        for name in self.values:
            if name not in TUNED:
                raise InputError(f"tune cannot search {name!r}. {nearest(name, TUNED)}")
        given = {name: [_parsed(name, value) for value in own] for name, own in self.values.items() if len(own)}
        solvers = PROXIMAL if options.l1_ratio else BATCHED if "batch_size" in given else DEFAULT_SOLVERS
        defaults: dict[str, Sequence[Any]] = {}
        if not any(len(own) > 1 or isinstance(own[0], _Range) for own in given.values()):
            sizes = [sample_size and max(sample_size // divisor, 1) for divisor in DEFAULT_DIVISORS]
            variances = DEFAULT_VARIANCES if options.project else [options.variance]
            defaults = {"solver": solvers, "sample_size": sizes, "variance": variances}
        elif "batch_size" in given and options.solver not in BATCHED:
            defaults = {"solver": BATCHED[:1]}
        values = defaults | given
        if "batch_size" in given and not set(values.get("solver", [options.solver])) & set(BATCHED):
            raise InputError(f"--batch-size needs --solver {', '.join(BATCHED)}.")
        return values


@dataclass(frozen=True)
class _Range:
    """The ends of `LOW:HIGH`."""

    low: float
    high: float


def _parsed(name: str, value: Any) -> Any:
    """Return a checked value or range, or None for auto. A wrong one is refused even if no draw would reach it."""
    if (value is None or spelled(value) == "auto") and name in ("learning_rate", "batch_size"):
        return None
    if name != "solver" and ":" in str(value):
        return _Range(*sorted(_checked(name, end) for end in value.split(":", 1)))
    return _checked(name, value)


def _checked(name: str, value: Any) -> Any:
    """Return the value as `Options` reads it, beside a solver that takes every tuned option."""
    return getattr(replace(Options(solver=BATCHED[0]), **{name: value}), name)


def _check_grid(values: Mapping[str, Sequence[Any]]) -> None:
    for name, own in values.items():
        if any(isinstance(value, _Range) for value in own):
            raise InputError(f"{flag(name)} has a range, which needs a random search: give --trials.")
    count = math.prod(map(len, values.values()))
    if count > MOST_CANDIDATES:
        raise InputError(f"The grid has {count:,} candidates, and the limit is {MOST_CANDIDATES:,}. Give --trials.")


def _drawn(name: str, value: Any, generator: random.Random) -> Any:
    """Return the value itself, or a log-uniform draw if it is a range."""
    if not isinstance(value, _Range):
        return value
    number = value.low * (value.high / value.low) ** generator.random()
    rounded = round(number) if SPECS[name].kind == "int" else float(f"{number:.3g}")
    return min(max(rounded, value.low), value.high)


def with_values(options: Options, values: dict[str, Any]) -> Options:
    """Return the options with these values. A batch size applies only to the solvers that have batches."""
    batched = values.get("solver", options.solver) in BATCHED
    return replace(options, **(values if batched else values | {"batch_size": None}))
