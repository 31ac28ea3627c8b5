"""Every solver on every kind of problem, in both arms."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fits import assert_full_data_answer, oracle, outcome, write
from samplegd.data.parquet import planning
from samplegd.engine.runner import LocalRunner
from samplegd.errors import RunError
from samplegd.fit.parametrisation import parametrise
from samplegd.glm.lasso import lasso
from samplegd.glm.linalg import Factor
from samplegd.options import FAMILIES, PROXIMAL, SOLVERS, STOCHASTIC, Options
from samplegd.scan.dataset import InMemory
from samplegd.solvers.driver import descend
from samplegd.solvers.objective import Objective
from samplegd.solvers.rules import Settings
from samplegd.workflows.studying import study_to_fit
from samplegd.workflows.train import run

ROWS = 4500
ARMS = {"full": {"method": "full"}, "sample": {"correct": False}}


def draw(family, eta, random):
    mean = np.exp(np.minimum(eta, 50))
    match family:
        case "gamma":
            return random.gamma(2, mean / 2)
        case "inverse_gaussian":
            return random.wald(mean, 3)
        case "tweedie":
            return random.gamma(2.0 * random.poisson(mean**0.5), mean**0.5 / 2)
        case "negative_binomial":
            return random.negative_binomial(1, 1 / (1 + mean))
        case "multinomial":
            return np.array(list("abc"))[(np.c_[0 * eta, eta, -eta] + random.gumbel(size=(ROWS, 3))).argmax(axis=1)]
    return outcome(eta, family, random)


def rows_of(family, signal=1.0, shift=0.0, by="y", levels=False, tails=False, **options):
    """Sorted rows whose correlated columns span nine orders of magnitude."""
    random = np.random.default_rng(0)
    x = random.standard_t(2 if tails else 1000, (ROWS, 4)) @ (np.eye(4) + 0.5 * random.standard_normal((4, 4)))
    eta = x @ random.standard_normal(4)
    eta = eta / eta.std() * signal + shift
    frame = pd.DataFrame(x * [1e-4, 1, 1e5, 3] + [0, 1000, 0, 5]).add_prefix("x")
    if levels:
        level = np.minimum(random.zipf(1.5, ROWS), 20)
        frame["level"], eta = [f"l{i}" for i in level], eta + random.standard_normal(21)[level]
        frame.loc[random.random(ROWS) < 0.1, "x1"] = np.nan
    if "weight" in options:
        frame["w"], frame["o"] = 10 * random.lognormal(0, 1.5, ROWS), random.standard_normal(ROWS)
        eta = eta + frame["o"].to_numpy()
    return frame.assign(y=draw(family, eta, random)).sort_values(by), {"family": family, **options}


CASES = {family: {"family": family, "signal": 0.7} for family in FAMILIES} | {
    "gaussian by feature": {"family": "gaussian", "by": "x2"},
    "binomial by feature": {"family": "binomial", "by": "x2", "signal": 2},
    "gaussian, little noise": {"family": "gaussian", "signal": 1e6},
    "binomial, little noise": {"family": "binomial", "signal": 20},
    "multinomial, little noise": {"family": "multinomial", "signal": 8},
    "large counts": {"family": "poisson", "signal": 2, "shift": 4},
    "rare class": {"family": "binomial", "signal": 1.5, "shift": -6.5},
    "heavy tails": {"family": "binomial", "signal": 4, "tails": True},
    "probit": {"family": "binomial", "signal": 2, "link": "probit"},
    "inverse link": {"family": "gamma", "signal": 0.3, "link": "inverse"},
    "sorted levels": {"family": "poisson", "levels": True, "by": "level"},
    "multinomial levels": {"family": "multinomial", "levels": True},
    "gaussian weights": {"family": "gaussian", "weight": "w", "offset": "o"},
    "poisson weights": {"family": "poisson", "weight": "w", "offset": "o"},
    "ridge": {"family": "binomial", "levels": True, "alpha": 0.01},
    "multinomial ridge": {"family": "multinomial", "alpha": 0.01, "standardize": True},
    "no intercept": {"family": "binomial", "levels": True, "intercept": False},
    "projected": {"family": "gaussian", "levels": True, "project": True},
}


class Case:
    """One survey of six files, for any number of fits."""

    def __init__(self, name, folder):
        self.frame, options = rows_of(**CASES[name])
        self.options = Options(target="y", sample_size=ROWS // 3, **options)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(planning, "PARTITION_BYTES", (1, 1))  # or else such small files would share one task
            self.study = study_to_fit(write(self.frame, folder, files=6), self.options, LocalRunner())
        self.sample = self.study.sample(self.study.components(self.options, False, ROWS), ROWS // 3, 1e-9)

    def run(self, arm, **options):
        return run(self.study, replace(self.options, **ARMS[arm], **options), self.sample)

    def descent(self, arm, **options):
        return self.run(arm, **options)[0].start.descent

    def best(self, arm, **options):
        return self.descent(arm, solver="newton", tol=1e-5, **options).point


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    made = {}

    def named(name):
        if name not in made:
            made[name] = Case(name, tmp_path_factory.mktemp("rows"))
        return made[name]

    return named


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("name", CASES)
def test_every_solver_reaches_the_optimum_by_default(case, name, arm):
    assert len(case(name).study.source.partitions) == 6
    best = case(name).best(arm)
    for solver in SOLVERS:
        descent = case(name).descent(arm, solver=solver)
        if solver in STOCHASTIC:
            assert descent.status in ("levelled", "converged"), solver
            assert descent.point.loss <= 1.01 * best.loss, solver
        else:
            assert descent.status == "converged", solver
            # Half the squared distance is what the loss has left to gain.
            assert descent.point.loss - best.loss <= 0.01**2 / 2 * best.dispersion + 1e-9 * best.loss, solver


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson"])
def test_every_solver_agrees_with_statsmodels(case, name, solver):
    own = case(name)
    record = own.run("full", solver=solver)[1].record
    reference = oracle(own.frame, record)
    assert_full_data_answer(run(own.study, replace(own.options, solver=solver), own.sample)[1].record, reference)
    if solver in STOCHASTIC:
        assert record["deviance"] <= 1.01 * reference.deviance
    else:
        assert_full_data_answer(record, reference)


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", ["gaussian by feature", "binomial", "poisson"])
def test_a_diverging_rate_stops_early_and_suggests_one_that_works(case, name, solver, arm):
    with pytest.raises(RunError, match=r"--learning-rate 10000 diverged in epoch [1-7] ") as failure:
        case(name).descent(arm, solver=solver, learning_rate=1e4)
    rate = re.search(r"Try --learning-rate (\S+),", str(failure.value))[1]
    descent = case(name).descent(arm, solver=solver, learning_rate=rate)
    assert descent.status in ("levelled", "converged")
    assert descent.point.loss <= 1.02 * case(name).best(arm).loss


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_each_option_has_its_effect(case, solver, arm):
    def end(**options):
        descent = case("poisson").descent(arm, **{"solver": solver, "epochs": 2, "tol": 1e-9} | options)
        assert descent.epochs == options.get("epochs", 2)
        return descent.point.loss

    first = end()
    assert end() == first
    assert end(epochs=1, learning_rate=1e-4) > end(learning_rate=1e-4)  # an automatic rate may reject an epoch
    assert end(learning_rate=1e-5) > end(learning_rate=1e-4) > first
    assert (end(seed=1) != first) == (solver in STOCHASTIC)
    if solver in STOCHASTIC and solver != "sgd":
        assert end(batch_size=4) != first
        assert end(batch_size=4, learning_rate=1e-4) < end(batch_size=64, learning_rate=1e-4)


@pytest.fixture(scope="module")
def plain():
    """A least-squares objective over one block, with its design matrix and target for textbook formulas."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.standard_normal((50, 2)), columns=["a", "b"]).eval("y = 2 * a - b * b")
    options = Options(target="y")
    study = study_to_fit(frame, options, LocalRunner())
    (block,) = study.encoding.blocks(study.source.partitions[0], persist=True)
    return (
        Objective.over(parametrise(study.layout, study.family, options).problem, InMemory([block])),
        block.dense[:3].T,
        block.y,
    )


@pytest.mark.parametrize("solver", ["batch", "minibatch", "momentum", "nesterov", "adam"])
def test_the_rules_follow_their_formulas(plain, solver):
    objective, x, y = plain
    v, mean, squares = np.ones(3), 0, 0
    for step in range(1, 5):
        gradient = x.T @ (x @ v - y) / len(y)
        mean, squares = 0.9 * mean + 0.1 * gradient, 0.99 * squares + 0.01 * gradient**2
        adam = mean / (1 - 0.9**step) / np.sqrt(squares / (1 - 0.99**step))
        v = v - 0.1 * {"momentum": mean, "nesterov": 0.9 * mean + 0.1 * gradient, "adam": adam}.get(solver, gradient)
    settings = Settings(solver, rate=0.1, epochs=4, batch_size=len(y), whiten=False)
    assert descend(objective, settings, np.ones(3)).point.v == pytest.approx(v, rel=1e-9)


def test_every_epoch_visits_each_row_once_in_a_new_order(plain):
    objective = plain[0]
    tiny, whole = (descend(objective, Settings(s, r, epochs=1)) for s, r in (("sgd", 1e-8), ("batch", 50e-8)))
    start = objective.problem.start
    assert tiny.point.v - start == pytest.approx(whole.point.v - start, rel=1e-4, abs=1e-11)
    once = Settings("sgd", rate=0.02, epochs=1)
    both = descend(objective, replace(once, epochs=2))
    assert np.array_equal(descend(objective, once).point.v, both.history[1].v)
    assert not np.allclose(descend(objective, once, both.history[1].v).point.v, both.point.v)


def test_draws_replace_the_shuffle(plain):
    objective, x, y = plain
    start = objective.problem.start
    moved = descend(objective, Settings("minibatch", 0.01, epochs=1, batch_size=1, whiten=False, draws=1)).point.v
    each_row = start - 0.01 * x * (x @ start - y)[:, None]
    assert np.abs(each_row - moved).max(axis=1).min() < 1e-12


def test_the_history_has_the_start_and_every_epoch(plain):
    seen = []
    descent = descend(plain[0], Settings("adam", epochs=3, tol=1e-9), each_epoch=seen.append)
    assert [epoch.loss for epoch in seen] == [epoch.loss for epoch in descent.history[1:]]
    assert len(seen) == 3
    assert seen[-1].gradient_norm < descent.history[0].gradient_norm
    assert 0 < seen[0].seconds < seen[-1].seconds


@pytest.mark.parametrize("arm", ARMS)
def test_the_proximal_solvers_find_the_same_zeros(case, arm):
    own = case("sorted levels")
    a, b = (own.run(arm, solver=solver, alpha=0.05, l1_ratio=0.9)[1].record["coefficients"] for solver in PROXIMAL)
    zeros = {name for name, value in a.items() if value == 0}
    assert 0 < len(zeros) < len(a)
    assert zeros == {name for name, value in b.items() if value == 0}


@pytest.mark.parametrize("rows", [10, 200])
def test_the_lasso_step_meets_its_optimality_conditions(rows):
    random = np.random.default_rng(rows)
    x = (random.standard_normal((rows, 30)) + 10 * random.standard_normal((rows, 1))) * 10.0 ** random.uniform(
        -3, 3, 30
    )
    matrix, gradient, l1 = x.T @ x, x.T @ random.standard_normal(rows), np.r_[0, 0.3 * x.std(axis=0)[1:]]
    found = lasso(Factor.of(matrix), gradient, l1, np.zeros(30))
    slope = (gradient + matrix @ found) / x.std(axis=0)
    l1 /= x.std(axis=0)
    assert 0 < np.count_nonzero(found) < 30
    assert slope[found != 0] == pytest.approx(-(l1 * np.sign(found))[found != 0], abs=1e-7)
    assert (np.abs(slope) <= l1 + 1e-7).all()
