"""Seeded tables that are built to break a fit, and the check of a fit against `qr_oracle`."""

import numpy as np
import pandas as pd

import qr_oracle
from fits import fit, write
from samplegd.errors import InputError, RunError
from samplegd.survey.schedule import seeded_order

LARGE_ROWS, LARGE_FILES = 80_000, 20

MODELS = [
    ("gaussian", "identity"), ("gaussian", "identity"), ("binomial", "logit"), ("binomial", "logit"),
    ("binomial", "probit"), ("binomial", "cloglog"), ("poisson", "log"), ("poisson", "log"), ("tweedie", "log"),
    ("gamma", "log"), ("inverse_gaussian", "log"), ("negative_binomial", "log"), ("multinomial", "logit"),
]  # fmt: skip


class Table:
    """Features, each trait adding some, with the linear predictor and the rows that must have no event."""

    def __init__(self, random, rows):
        self.random, self.rows, self.columns = random, rows, {}
        self.eta, self.barren, self.lift = np.zeros(rows), np.zeros(rows, bool), np.zeros(rows)

    def add(self, values):
        self.columns[f"c{len(self.columns)}"] = values
        return values

    def effect(self, size=0.4):
        """A standard normal column that moves the target."""
        values = self.random.standard_normal(self.rows)
        self.eta += size * self.random.uniform(-1, 1) * values
        return values

    def codes(self, levels, skew=0.0):
        chances = np.arange(1.0, levels + 1) ** -skew
        codes = self.random.choice(levels, self.rows, p=chances / chances.sum())
        self.eta += 0.3 * self.random.standard_normal(levels)[codes]
        return codes

    def category(self, codes):
        self.add(np.array([f"v{k}" for k in self.random.permutation(codes.max() + 1)], object)[codes])
        return codes

    def some(self, least=0.002, most=0.8):
        share = np.exp(self.random.uniform(np.log(max(least, 4 / self.rows)), np.log(most)))
        return self.random.permutation(self.rows) < share * self.rows

    def power(self, low, high):
        return 10.0 ** self.random.integers(low, high + 1)


def plain_number(t):
    t.add(t.effect() * t.power(-6, 6) + t.power(-3, 3))


def far_from_zero(t):
    t.add(t.effect() + t.power(5, 9))


def heavy_tails(t):
    t.eta += 0.3 * np.tanh(t.add(t.random.standard_t(2, t.rows)))


def skewed_category(t):
    t.category(t.codes(t.random.integers(3, 14), skew=t.random.uniform(0, 3.5)))


def code_for_never(t):
    never, days = t.some(0.02), t.random.integers(0, 10, t.rows)
    t.category(np.where(never, 2, t.codes(2)))
    t.add(np.where(never, t.power(3, 10) - 1, days))
    t.eta += np.where(never, 0, 0.1 * days - 0.5)
    t.barren |= never & (t.random.random() < 0.3)


def code_beside_a_missing_value(t):
    gone = t.some(0.02)
    t.add(np.where(gone, np.nan, t.effect()))
    t.add(np.where(gone, -t.power(3, 9), t.effect()))


def code_with_no_flag(t):
    """Its rows have no event, so they are predicted exactly and the other rows decide."""
    coded, days = t.some(0.0001), t.random.uniform(0, 10, t.rows)
    t.add(np.where(coded, t.power(4, 8), days))
    t.eta += t.random.choice([-0.1, 0.1]) * (days - 5)
    t.barren |= coded


def number_beside_its_category(t):
    codes = t.category(t.codes(t.random.integers(3, 12)))
    t.add(t.random.uniform(-150, 150, 12)[codes] + t.effect() * t.power(-7, -1))


def number_from_two_categories(t):
    a, b = t.category(t.codes(4)), t.category(t.codes(5))
    exact = t.random.random() < 0.5
    t.add(t.random.integers(1900, 2000, 4)[a] + 0.25 * b + (0 if exact else t.effect() * t.power(-6, -2)))


def nearly_a_sum(t):
    a, b = t.add(t.effect() * 100), t.add(t.effect() + 50)
    t.add(a - 3 * b + (t.effect() * t.power(-7, -2) if t.random.random() < 0.7 else 0))


def copy_but_for_a_few_rows(t):
    listed, odd = t.add(t.effect()), t.some(most=0.1)
    t.add(listed + odd * t.random.uniform(0.01, 1, t.rows))
    t.barren |= odd & (t.random.random() < 0.6)


def nested_categories(t):
    fine = t.category(t.codes(8))
    t.category(np.where(t.some(most=0.01) & (t.random.random() < 0.5), 3, fine // 3))
    t.barren |= (fine == 7) & (t.random.random() < 0.3)


def missing_in_one_level(t):
    codes = t.category(t.codes(4))
    t.add(np.where((codes == 1) ^ (t.some(most=0.01) & (t.random.random() < 0.5)), np.nan, t.effect() + 20))


def barren_level(t):
    odd = t.some(most=0.2)
    t.category(np.where(odd, 2, t.codes(2)))
    t.add(t.effect() + odd * t.power(0, 4))
    t.barren |= odd


def barren_flag(t):
    t.barren |= t.add(t.some(most=0.1) * t.power(-3, 3)) > 0


def target_from_a_category(t):
    t.lift += t.category(t.codes(5)) * t.power(3, 9)


TRAITS = [
    far_from_zero, heavy_tails, skewed_category, code_for_never, code_beside_a_missing_value, code_with_no_flag,
    number_beside_its_category, number_from_two_categories, nearly_a_sum, copy_but_for_a_few_rows, nested_categories,
    missing_in_one_level, barren_level, barren_flag, target_from_a_category,
]  # fmt: skip


def target(t, family, link):
    random, eta = t.random, t.eta
    if family == "gaussian":
        return eta + t.lift + random.standard_normal(t.rows)
    if family == "multinomial":
        scores = np.c_[0 * eta, eta, -eta / 2] + random.gumbel(size=(t.rows, 3))
        scores[t.barren, random.integers(3)] = -np.inf
        return np.array(list("abc"))[scores.argmax(axis=1)]
    mean = qr_oracle.LINKS[link](eta - random.choice([0, 1, 3] if link in ("logit", "log") else [0, 1]))[0]
    if family in ("gamma", "inverse_gaussian"):
        return random.gamma(3, mean / 3) if family == "gamma" else random.wald(mean, 20 * mean.mean())
    counts = {
        "binomial": lambda: (random.random(t.rows) < mean) * 1,
        "poisson": lambda: random.poisson(mean),
        "negative_binomial": lambda: random.negative_binomial(1, 1 / (1 + mean)),
        "tweedie": lambda: random.gamma(2.0 * random.poisson(mean**0.5), mean**0.5 / 2),
    }
    return counts[family]() * ~t.barren


def add_late_outliers(frame, random):
    """Put a few gross values where neither the peek nor any stage but the last has seen their like."""
    end = (seeded_order(LARGE_FILES, 0)[-1] + 1) * len(frame) // LARGE_FILES
    rows, column = frame.index[end - random.integers(1, 4) : end], frame.columns.get_loc("c0")
    middle, spread = frame.iloc[:, column].median(), frame.iloc[:, column].std()
    frame.loc[rows, "c0"] = middle + spread * random.choice([-1, 1], len(rows)) * 10 ** random.uniform(1.5, 5)


def hostile_table(seed, large=False):
    """A frame, the options to fit it with, and a description. A third of the tables exceed the default sample.

    `large` ones are read in stages, and are never for least squares.
    """
    random = np.random.default_rng(seed)
    rows, sample = [(1500, None), (6000, 1200), (24_000, None)][seed % 3]
    family, link = MODELS[random.integers(2 * large, len(MODELS))]
    if large:
        rows, sample = LARGE_ROWS, [None, 6000][seed % 2]
    t, traits = Table(random, rows), [plain_number, *random.choice(TRAITS, random.integers(1, 4), replace=False)]
    for trait in traits:
        trait(t)
    frame = pd.DataFrame(t.columns).iloc[:, random.permutation(len(t.columns))]
    options = {"family": family, "link": link, "features": list(frame), "sample_size": sample}
    if random.random() < 0.25:
        frame["w"], options["weight"] = random.lognormal(0, 1, rows), "w"
    if random.random() < 0.2 and family != "multinomial":
        frame["o"], options["offset"] = random.uniform(-0.5, 0.5, rows), "o"
    if random.random() < 0.12 and family != "multinomial":
        options["alpha"] = t.power(-6, -2)
    frame["y"] = target(t, family, link)
    if random.random() < 0.4:
        frame = frame.sort_values(random.choice(frame.columns), kind="stable")
    if large and seed % 5 == 0:
        add_late_outliers(frame, random)
        traits.append(add_late_outliers)
    return frame, options, f"seed {seed}: {family}, {link}, {[trait.__name__ for trait in traits]}, {options}"


def flat(record, intercept, features):
    if record["family"] != "multinomial":
        return pd.Series({"const": record[intercept], **record[features]}, dtype=float)
    each = {k: {"const": record[intercept][k], **record[features][k]} for k in record["classes"]}
    return pd.Series({(k, name): value for k, own in each.items() for name, value in own.items()}, dtype=float)


def disagreement(seed, folder, large=False, solve=qr_oracle.solve):
    """Return what the fit gets wrong, or None, and the record or the refusal. Only a huge code may be refused.

    The record gains the `true_distance`.
    """
    frame, options, about = hostile_table(seed, large)
    try:
        record = fit(write(frame, folder, files=LARGE_FILES if large else 5), **options).record
    except (InputError, RunError) as refusal:
        named = "lost in rounding" in str(refusal) and any(repr(name) in str(refusal) for name in frame)
        return None if named and "code_with_no_flag" in about else f"{about}: {refusal}", refusal
    ours = flat(record, "intercept", "coefficients")
    names = list(dict.fromkeys(name[-1] if isinstance(name, tuple) else name for name in ours.index))[1:]
    # The record only suggests which of several redundant levels to drop. The oracle finds the rank for itself.
    names.sort(key=lambda name: ("=" not in name, "=" in name and name in record["aliased"]))
    model = {key: options[key] for key in ("family", "link", "weight", "offset", "alpha") if key in options}
    answer = solve(frame, names, **model)
    if "alpha" not in options and answer.aliased != set(record["aliased"]) & set(names):
        return f"{about}: aliased {record['aliased']}, not {answer.aliased}", record
    ours = ours[answer.estimates.index.to_list()]
    if options["family"] == "inverse_gaussian" and answer.distance(ours.to_numpy()) > 1:
        answer = min(answer, solve(frame, names, **model, start=ours.to_numpy()), key=lambda each: each.loss)
    record = record | {"true_distance": answer.distance(ours.to_numpy())}
    if large and record["true_distance"] > 0.02:
        return f"{about}: the fit is {record['true_distance']:.3g} standard errors off", record
    if (gap := (np.abs(ours.to_numpy() - answer.estimates) / answer.errors).max()) > 0.01 and not large:
        return f"{about}: a coefficient is {gap:.3g} standard errors off", record
    if "alpha" not in options:
        errors = flat(record, "intercept_std_error", "std_errors")[ours.index].to_numpy()
        if list(np.isnan(errors)) != list(answer.errors.isna()):
            return (
                f"{about}: separated {record['separated']}, not {list(answer.errors.index[answer.errors.isna()])}",
                record,
            )
        if (gap := np.abs(errors / answer.errors - 1).max()) > 1e-3:
            return f"{about}: a standard error is off by the share {gap:.3g}", record
    return None, record
