"""The formula's text: its algebra against patsy's, its mistakes, its limits, and random input."""

import gc
import random
import re
import time

import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formula_oracle import policies
from samplegd import InputError, SampleGDRegressor
from samplegd.formula.algebra import expand
from samplegd.formula.parser import parse
from samplegd.formula.syntax import FUNCTIONS, PRECEDENCE, spelled
from samplegd.options import Options


def names(text, dot=()):
    return [":".join(variable.name for variable in term) for term in expand(parse(text), dot)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ b:a + a*b*c - a:b:c", ["a", "b", "c", "b:a", "a:c", "b:c"]),
        ("y ~ (a + b):(a + c)", ["a", "a:c", "a:b", "b:c"]),
        ("y ~ . - b + a:.", ["a", "c", "a:b", "a:c"]),
        ("y~bs( x ,8 )+log(x+1)+I(-x^2)", ["bs(x, df=8)", "log(x + 1)", "I(-x ** 2)"]),
        ("y ~ `a name` + log(`a``b`) + Sepal.Length + größe", ["a name", "log(`a``b`)", "Sepal.Length", "größe"]),
        ("y ~ cut(x, [-1, 2.5, 1e3]) + poly(x, degree=2)", ["cut(x, [-1, 2.5, 1000])", "poly(x, 2)"]),
        ('y ~\n  I(g == "it\'s" & (a > 1 | b < 2))', ["I(g == 'it''s' & (a > 1 | b < 2))"]),
    ],
)
def test_terms_and_their_names(text, expected):
    assert names(text, ["a", "b", "c"]) == expected


@pytest.mark.parametrize(
    ("text", "intercept"), [("y ~ x", True), ("y ~ x - 1", False), ("y ~ 0 + x", False), ("y ~ -1 + x + 1", True)]
)
def test_a_formula_settles_the_target_and_the_intercept(text, intercept):
    options = Options(formula=text)
    assert (options.target, options.intercept) == ("y", intercept)
    assert Options(**options.record()) == options


SUMS = st.recursive(
    st.sampled_from("abcde"), lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("++-:*"), inner)
)


@settings(max_examples=200)
@given(st.lists(SUMS, min_size=3, max_size=3), st.lists(st.sampled_from("+-:*"), min_size=2, max_size=2))
def test_the_operators_expand_as_in_patsy(operands, signs):
    text = "y ~ {0} {3} {1} {4} {2}".format(*operands, *signs)
    theirs = {frozenset(f.name() for f in term.factors) for term in patsy.ModelDesc.from_formula(text).rhs_termlist}
    assert {frozenset(name.split(":")) for name in names(text)} == theirs - {frozenset()}


EXPRESSIONS = st.recursive(
    st.tuples(st.just("column"), st.text(max_size=4)) | st.tuples(st.just("number"), st.floats(0, 1e30)),
    lambda inner: (
        st.tuples(st.sampled_from(list(PRECEDENCE)), inner, inner) | st.tuples(st.sampled_from(["neg", "log"]), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=200)
@given(EXPRESSIONS)
def test_an_expression_is_spelled_so_that_it_parses_to_itself(expression):
    whole = "I", ("+", ("column", "x"), expression)
    assert parse(f"{spelled(whole)} ~ z").response == whole


@pytest.mark.parametrize(
    ("text", "at", "words"),
    [
        ("y ~ bs(agee, df=8)", "agee", "no column 'agee'. Did you mean 'age'"),
        ("y ~ lgo(age)", "lgo", "no function 'lgo'. Did you mean 'log'"),
        ("y ~ np.log(age)", "np.log", "Did you mean 'log'"),
        ("y ~ bs(age, dff=8)", "dff", "no setting 'dff'. Did you mean 'df'"),
        ("y ~ bs(age, df=2)", "bs", "whole number from 3 to 100"),
        ("y ~ bs(age, df=5, knots=[30])", "bs", "not both"),
        ("y ~ cut(age, [30, 20])", "cut", "each above the last"),
        ("y ~ poly(age)", "poly", "needs a degree"),
        ("y ~ clip(age, 3)", "clip", "clip(x, low, high)"),
        ("y ~ age / car", "/ car", "inside I(...)"),
        ("y ~ age^2", "^2", "inside I(...)"),
        ("y ~ age car", "car", "found 'car'"),
        ("y ~ (age + car", "", "expected ')', but the formula ends"),
        ("y ~ age + `car", "`car", "never closed"),
        ("y ~ age + 'car'", "'car'", "backticks"),
        ("y ~ age + 2", "2", "expected a column"),
        ("y ~ I(1 < age < 3)", "< 3", "join two comparisons"),
        ("y ~ log(bs(age))", "bs", "cannot be inside"),
        ("y ~ log(2)", "log", "reads no column"),
        ("y ~ log(region)", "region", "numbers are needed"),
        ("y ~ month(age)", "age", "dates or times are needed"),
        ("y ~ I(age == 'old')", "age", "cannot be compared with text"),
        ("y ~ age + y", "y ~", "both sides"),
        ("y age", "y age", "there is no ~"),
        ("bs(y) ~ age", "bs", "cannot be on the left"),
        ("y ~ age - shrink(region)", "shrink", "shrink is a term of its own"),
        ("y ~ age | region | sex", "| sex", "comes after all the terms"),
        ("y ~ age + offset(log(years))", "offset", "`exposure`"),
        ("y ~ __import__('os').system('true')", "__import__", "no function '__import__'"),
    ],
)
def test_a_mistake_is_pointed_at(text, at, words):
    with pytest.raises(InputError, match=re.escape(words)) as caught:
        SampleGDRegressor(formula=text).fit(policies(50))
    _, line, mark = str(caught.value).split("\n")
    assert line.strip() == text and line[len(mark) - 1 :].startswith(at) and (at or len(mark) > len(line))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y ~ " + "x + " * 20_000 + "x", "limit is 50,000"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "nested"),
        ("y ~ " + "log(" * 5000 + "x" + ")" * 5000, "nested"),
        ("y ~ I(" + "-" * 9000 + "x)", "nested"),
        ("y ~ I(" + "x ** " * 5000 + "x)", "nested"),
        ("y ~ I(" + "x + " * 9000 + "x)", "operators in a row"),
        ("y ~ " + "*".join(f"x{j}" for j in range(3000)), "5,000 terms"),
        ("y ~ " + ":".join(["(" + "+".join(f"x{j}" for j in range(60)) + ")"] * 99), "5,000 terms"),
        ("y ~ a:b:c:d:e:f:g", "limit is 6"),
        ("y ~ bs(a, df=50):bs(b, df=50)", "2,500 columns"),
        ("y ~ bs(a, df=1e9)", "3 to 100"),
        ("y ~ cut(a, 1e999)", "too large"),
    ],
    ids=range(12),
)
def test_a_formula_past_a_limit_is_refused_quickly(text, words, request):
    gc.freeze()  # or the time would include collecting what earlier tests have left
    request.addfinalizer(gc.unfreeze)
    began = time.process_time()
    with pytest.raises(InputError, match=words) as caught:
        Options(formula=text)
    assert time.process_time() - began < 2 and len(str(caught.value)) < 400


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"formula": "y ~ a", "features": ["a"]}, "takes the place of --features"),
        ({"formula": "y ~ a", "target": "z"}, "'z' is given too"),
        ({"formula": "y ~ 1 + a", "intercept": False}, "asks for an intercept"),
        ({"formula": "y ~ 0"}, "nothing to fit"),
        ({"formula": "y ~ a - 1", "project": True}, "--no-intercept"),
        ({"formula": ""}, "there is no ~"),
        ({"reference": "largest", "project": True}, "--reference cannot go"),
    ],
)
def test_options_that_contradict_a_formula_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        Options(**options)


WORDS = [*FUNCTIONS, *PRECEDENCE, "bs", "ns", "cut", "poly", "C", "df=", "knots=", "base=", "bounds=", "degree="]
WORDS += ["age", "car", "sex", "start", "y", "0", "1", "2", "4", "1e300", "[30, 40]", "'m'", "`", "\x00", *"~():.,[]"]
SEEDS = [
    "y ~ bs ( age , df= 4 ) * sex + log ( car + 1 ) - 1",
    "I ( y > 1 ) ~ cut ( age , [30, 40] ) : C ( sex , base= 'm' ) + month ( start ) + poly ( car , 2 )",
    "log1p ( y ) ~ ( ns ( car , knots= [30, 40] ) + I ( sex == 'm' ) ) * clip ( age / 2 , 1 , 4 ** 2 ) + .",
]


def mutated(rng):
    words = rng.choice(SEEDS).split(" ")
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(words))
        words[at : at + rng.randint(0, 1)] = rng.choices(WORDS, k=rng.randint(0, 1))
    return " ".join(words)


def test_random_formulas_are_fitted_or_refused_with_an_input_error():
    rng, frame, fitted = random.Random(0), policies(300)[["y", "age", "car", "sex", "start"]], set()
    for text in {mutated(rng): None for _ in range(20_000)}:
        try:
            Options(formula=text)
            if len(fitted) < 100:
                assert SampleGDRegressor(formula=text).fit(frame).predict(frame).shape == (300,), text
                fitted.add(text)
        except InputError:
            continue
    assert len(fitted) == 100


@settings(max_examples=300)
@given(st.text(max_size=30))
def test_any_text_is_parsed_or_refused(text):
    try:
        assert parse(f"y ~ {text}").target == "y"
    except InputError as error:
        assert str(error).startswith("--formula")
