"""Small panels of workers and firms, for the tests of absorbed effects and clustered errors."""

import numpy as np
import pandas as pd
from scipy import special

TARGETS = {"gaussian": "y", "poisson": "count", "binomial": "won"}


def panel(seed, workers=150, firms=12, years=8, moving=0.2, islands=1, kept=0.8):
    """An unbalanced panel. Workers move only among the firms of their own island."""
    rng = np.random.default_rng(seed)
    worker, year = np.divmod(np.arange(workers * years), years)
    spell = np.cumsum((rng.random(len(year)) < moving) | (year == 0))
    firm = rng.integers(firms // islands, size=len(year) + 1)[spell] * islands + worker % islands
    effect = rng.normal(0, 0.6, workers)[worker] + rng.normal(0, 0.4, firms)[firm] + 0.05 * year
    x1, x2 = rng.normal(size=len(year)) + effect, 100 + 5 * rng.normal(size=len(year))
    kind = rng.choice(["a", "b", "c"], len(year))
    eta = 0.4 * x1 - 0.05 * (x2 - 100) + 0.3 * (kind == "b") + effect - 0.5
    frame = pd.DataFrame(
        {
            "y": eta + rng.normal(size=len(year)) * (1 + firm % 2),
            "count": rng.poisson(np.exp(eta)),
            "won": (rng.random(len(year)) < special.expit(eta)).astype(int),
            "size": rng.gamma(4, np.exp(eta) / 4),
            **{"x1": x1, "x2": x2, "kind": kind, "w": rng.uniform(0.5, 3, len(year))},
            **{"worker": worker * 1009 + 7, "firm": [f"f{k}" for k in firm], "year": 2000 + year, "town": worker // 6},
        }
    )
    stays = rng.random(len(frame)) < np.where(worker % 10, kept, 0.15)
    return frame[stays].sample(frac=1, random_state=rng).reset_index(drop=True)
