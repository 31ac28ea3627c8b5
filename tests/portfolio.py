"""Policies with every kind of column, for the tests of evaluating, exporting and reporting."""

import numpy as np
import pandas as pd
from scipy import special

ODD = 'o\'k "x" `y` \\ %s; --\n/* <b>$'


def policies(rows=3000, seed=0, gaps=0.0, new=False):
    """`gaps` is the share of the features that is missing. `new` rows have unseen levels, and ages out of range."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18 - 8 * new, 80 + 20 * new, rows),
            "density": random.lognormal(5, 1.5, rows),
            "power": random.normal(100, 20, rows).astype(np.float32),
            "region": random.choice(["R1", "=2+3", "007", ODD, *["elsewhere"] * new], rows),
            "fuel": random.choice(["diesel", "petrol", *["steam"] * new], rows),
            "doors": random.choice([2, 3, 5, *[7] * new], rows),
            "member": random.random(rows) < 0.4,
            "start": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 6 * 10**7, rows), "s"),
            "years": random.uniform(0.05, 1, rows),
            "shift": random.normal(0, 0.2, rows),
            "w": random.uniform(0.5, 2, rows),
        }
    )
    eta = np.exp((18 - frame.age) / 15) + 0.15 * np.log(frame.density) + 0.4 * (frame.fuel == "diesel") - 1.5
    frame["claims"] = random.poisson(frame.years * np.exp(eta))
    frame["cost"] = random.gamma(2, np.exp(eta + 6) / 2)
    frame["won"] = (random.random(rows) < special.expit(2 * eta)).astype(int)
    frame["tier"] = pd.cut(eta + random.normal(0, 0.5, rows), [-9, -0.6, 0, 9], labels=["low", "mid", "top"]).astype(
        str
    )
    frame = frame.astype({"age": "Int64", "doors": "Int64", "member": "boolean"}) if gaps else frame
    for name in ["age", "density", "power", "region", "fuel", "doors", "member", "start"] * bool(gaps):
        frame[name] = frame[name].mask(random.random(rows) < gaps)
    return frame
