"""`ol.combine` on whole tables. Most have three experts, so that they share compiled programs."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import olearn_jax as ol
from olearn_jax._forecasts import player
from olearn_jax.losses import Absolute, Percentage, Pinball, Square

NAN = np.nan
HEDGE = ol.Hedge(0.1)
OPERA = {"EWA": HEDGE, "FS": ol.FixedShare(0.1, 0.05), "MLpol": ol.MLPoly(scale_free=True)}
LOSSES = {"square": Square(), "pinball": Pinball(0.9)}


def table(rows=40, seed=0, gaps=0.25):
    random = np.random.default_rng(seed)
    index = pd.date_range("2024-01-01", periods=rows, name="day")
    y = pd.Series(10 + random.normal(size=rows), index, name="y")
    values = y.to_numpy()[:, None] + random.normal([0.5, -0.3, 0.1], [0.5, 1, 2], (rows, 3))
    values[random.random(values.shape) < gaps] = NAN
    return pd.DataFrame(values, index, ["a", "b", "c"]), y


class Poly:
    """Scale-free ML-Poly with forgetting, under the square loss."""

    def __init__(self, size, discount=1.0, gradient=True):
        self.R, self.V, self.B = np.zeros(size), np.zeros(size), 0.0
        self.discount, self.gradient = discount, gradient

    def weights(self, awake):
        score = awake * np.maximum(self.R, 0) / (self.B + self.V + 1e-300)
        score = score if score.any() else awake
        return score / score.sum()

    def learn(self, weights, x, awake, y):
        p, losses = weights @ x, (x - y) ** 2
        r = awake * (2 * (p - y) * (p - x) if self.gradient else weights @ losses - losses)
        r = r * (np.ptp(x[awake > 0]) > 1e-12)
        self.R, self.V = self.discount * self.R + r, self.discount**2 * self.V + r**2
        self.B = max(self.discount**2 * self.B, (r**2).max())


def default_by_loop(forecasts, outcomes, delay):
    members = [Poly(3, d, gradient) for gradient in (True, False) for d in (1, 0.99, 0.95, 0.8)]
    chooser, played, weights = Poly(8), {}, np.zeros(forecasts.shape)
    for t, row in enumerate(forecasts.to_numpy()):
        x, awake = np.nan_to_num(row), 1.0 - np.isnan(row)
        if awake.any():
            each, trust = np.array([m.weights(awake) for m in members]), chooser.weights(np.ones(8))
            played[t], weights[t] = (each, trust, x, awake), trust @ each
        if t - delay in played and not np.isnan(y := outcomes.iloc[t - delay]):
            each, trust, x, awake = played[t - delay]
            for member, own in zip(members, each, strict=True):
                member.learn(own, x, awake, y)
            chooser.learn(trust, each @ x, np.ones(8), y)
    return weights


@pytest.mark.parametrize(("rows", "delay"), [(60, 0), (60, 3), (1100, 2)])
def test_the_default_matches_a_plain_loop(rows, delay):
    forecasts, y = table(rows)
    y.iloc[[5, 17, -1]] = NAN
    combined = ol.combine(forecasts, y, delay=delay)
    weights = default_by_loop(forecasts, y, delay)
    assert_allclose(combined.weights, weights, atol=1e-9)
    assert_allclose(combined.predictions, (forecasts * weights).sum(axis=1, min_count=1), 1e-9)
    assert combined.predictions.index.identical(forecasts.index)
    assert combined.weights.columns.identical(forecasts.columns)
    assert combined.predictions.dtype == np.float64
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("learner", [None, ol.Squint(), ol.Hedge()], ids=["default", "squint", "h"])
def test_units_and_later_rows_change_no_weight(learner):
    forecasts, y = table()
    weights = ol.combine(forecasts, y, learner=learner).weights
    assert weights.iloc[-10:].std().max() > 0.01
    for scale in 1e-6, 1e6:
        scaled = ol.combine(forecasts * scale, y * scale, learner=learner)
        assert_allclose(scaled.weights, weights, atol=1e-9)
    forecasts.iloc[21:] *= 1000
    y.iloc[20:] *= -1000
    assert_array_equal(ol.combine(forecasts, y, learner=learner).weights[:21], weights[:21])


def test_the_default_follows_a_changing_best_expert():
    forecasts, y = table(400, gaps=0)
    forecasts["a"], forecasts["b"] = y + 3.0 * (y.index >= y.index[200]), y + 3
    forecasts.iloc[200:, 1] -= 3
    weights = ol.combine(forecasts, y).weights
    assert weights["a"].iloc[199] > 0.9
    assert weights["b"].iloc[230] > 0.9


def test_experts_who_agree_share_the_weight():
    _, y = table()
    weights = ol.combine(pd.concat(dict.fromkeys("abc", y + 0.1), axis=1), y).weights
    assert_allclose(weights, 1 / 3)


def test_column_order_only_permutes_the_weights():
    forecasts, y = table()
    first, second = ol.combine(forecasts, y), ol.combine(forecasts[["c", "a", "b"]], y)
    assert_allclose(second.predictions, first.predictions, 1e-10)
    assert_allclose(second.weights, first.weights[["c", "a", "b"]], atol=1e-10)


def test_new_lengths_and_rates_do_not_recompile(compilations):
    ol.combine(*table(5), learner=HEDGE)
    compilations.clear()
    ol.combine(*table(2500), learner=ol.Hedge(0.3), delay=7)
    assert not compilations


def test_a_delay_longer_than_a_chunk(monkeypatch):
    forecasts, y = table(90)
    whole = ol.combine(forecasts, y, learner=HEDGE, delay=11)
    monkeypatch.setattr(player, "_MOST_STEPS", 4)
    assert_allclose(ol.combine(forecasts, y, learner=HEDGE, delay=11).weights, whole.weights, 1e-12)


def test_a_prior_and_missing_forecasts():
    def first(prior, row):
        return ol.combine([row], [0], learner=ol.Hedge(0.1, prior=prior)).predictions[0]

    assert first([0.9, 0.1, 0], [10, 20, 30]) == pytest.approx(11)
    assert first([1, 0, 0], [10, 20, 30]) == 10
    assert first([0.5, 0.3, 0.2], [10, NAN, 20]) == pytest.approx(12.857143)
    with pytest.raises(ValueError, match="prior has 2 weights"):
        first([0.5, 0.5], [10, 20, 30])


def test_late_outcomes_without_the_gradient_trick():
    late = ol.combine(
        [[0, 1, NAN]] * 4, [0] * 4, learner=ol.Hedge(np.log(2)), gradient=False, delay=1
    )
    assert_allclose(late.weights[0], [1 / 2, 1 / 2, 2 / 3, 4 / 5])
    assert_array_equal(late.weights[2], 0)


def test_nobody_awake_is_a_missing_forecast_and_no_update():
    forecasts, y = table(gaps=0)
    without = ol.combine(forecasts.drop(y.index[7]), y.drop(y.index[7]))
    forecasts.iloc[7] = NAN
    combined = ol.combine(forecasts, y)
    assert np.isnan(combined.predictions.iloc[7])
    assert_array_equal(combined.weights.iloc[7], 0)
    assert_allclose(combined.weights.drop(y.index[7]), without.weights, atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "slope"),
    [
        (Absolute(), lambda p, y: np.sign(p - y)),
        (Percentage(), lambda p, y: np.sign(p - y) / y),
        (lambda p, y: (p - y) ** 4, lambda p, y: 4 * (p - y) ** 3),
    ],
)
def test_other_losses_with_fractional_levels(loss, slope):
    forecasts, y = table(gaps=0)
    levels = np.random.default_rng(1).choice([0.25, 0.5, 1], forecasts.shape)
    regrets, expected = np.zeros(3), []
    for x, level, outcome in zip(forecasts.to_numpy(), levels, y, strict=True):
        expected.append(p := np.average(x, weights=level * np.exp(0.1 * regrets)))
        regrets += level * slope(p, outcome) * (p - x)
    awake = pd.DataFrame(levels, y.index, forecasts.columns).iloc[::-1, ::-1]
    combined = ol.combine(forecasts, y.iloc[::-1], learner=HEDGE, loss=loss, awake=awake)
    assert_allclose(combined.predictions, expected, 1e-12)


def test_a_learner_that_holds_its_loss_runs_as_it_is():
    forecasts, y = table(gaps=0)
    learner = ol.GradientTrick(HEDGE, Square())
    expected = ol.combine(forecasts, y, learner=HEDGE).predictions
    assert_allclose(ol.combine(forecasts, y, learner=learner).predictions, expected, 1e-12)
    with pytest.raises(ValueError, match="Specialists"):
        ol.combine(*table(), learner=learner)
    with pytest.raises(ValueError, match="holds its own loss"):
        ol.combine(forecasts, y, learner=learner, loss=Absolute())


def test_a_batch_equals_its_series():
    (low, y), (high, z) = table(), table(seed=1)
    z.iloc[3] = NAN
    parts = {0.1: low, 0.9: high[["c", "a"]].iloc[::-1]}
    losses, outcomes = {0.9: Pinball(0.9), 0.1: Pinball(0.1)}, pd.DataFrame({0.9: z, 0.1: y})
    batch = ol.combine(parts, outcomes, learner=HEDGE, loss=losses)
    for tau, forecasts in {0.1: low, 0.9: high.assign(b=NAN)}.items():
        alone = ol.combine(forecasts, outcomes[tau], learner=HEDGE, loss=losses[tau])
        names = parts[tau].columns
        assert_allclose(batch.predictions[tau], alone.predictions, 1e-12)
        assert_allclose(batch[tau].weights, alone.weights[names], atol=1e-12)
        assert_allclose(batch.expert_regret().loc[tau], alone.expert_regret().loc[names], 1e-10)
    levels = ol.combine(low, y, learner=HEDGE, loss=losses)
    assert_allclose(levels.predictions[0.1], batch.predictions[0.1], 1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, y: {"outcomes": y.iloc[:-1]}, "outcomes lacks the row 2024-02-09"),
        (lambda f, y: {"outcomes": y.reset_index(drop=True)}, "lacks the row 2024-01-01"),
        (
            lambda f, y: {"forecasts": f[1:].to_numpy(), "outcomes": y.reset_index(drop=True)},
            "has the row 39, which forecasts lacks",
        ),
        (lambda f, y: {"outcomes": y.to_numpy()[1:]}, "40 rows"),
        (lambda f, y: {"outcomes": y.replace(y.iloc[2], np.inf)}, "inf in row 2024-01-03"),
        (lambda f, y: {"outcomes": y * 0, "loss": Percentage()}, "2024-01-01 is 0"),
        (lambda f, y: {"forecasts": f.assign(b="1")}, "'1' in row 2024-01-01, column 'b'"),
        (lambda f, y: {"forecasts": f.assign(d=f.index)}, "dates belong in the index"),
        (lambda f, y: {"forecasts": f[["a", "a"]]}, "repeats the column 'a'"),
        (lambda f, y: {"forecasts": f[:0], "outcomes": y[:0]}, "no rows"),
        (lambda f, y: {"awake": f[["a", "b"]].notna()}, "awake lacks the column 'c'"),
        (lambda f, y: {"awake": f.notna() * 2}, r"awake has 2 .* not in \[0, 1\]"),
        (lambda f, y: {"awake": f * NAN}, "needs a level"),
        (lambda f, y: {"delay": -1}, "delay"),
        (lambda f, y: {"loss": lambda p, x: (p - 99) ** 0.5}, r"NaN on round 1 \(row 2024-01-01"),
    ],
)
def test_bad_input_is_named(change, message):
    forecasts, y = table(gaps=0)
    with pytest.raises(ValueError, match=message):
        ol.combine(**{"forecasts": forecasts, "outcomes": y} | change(forecasts, y), learner=HEDGE)


def test_nullable_columns_are_numbers():
    forecasts, y = table()
    nullable = ol.combine(forecasts.astype("Float64"), y.astype(object), learner=HEDGE)
    assert_array_equal(nullable.weights, ol.combine(forecasts, y, learner=HEDGE).weights)


def test_oracles_and_regrets_with_gaps():
    forecasts = pd.DataFrame({"a": [1, 1, NAN, NAN], "b": [NAN, 3, 1, 9], "c": [2.0, 2, 2, 2]})
    y = pd.Series([0, 0, 0, NAN])
    combined = ol.combine(forecasts, y, learner=ol.Hedge(0.0))
    forecasts.iloc[0, 0] = 50  # The result keeps what it was given.
    summary = combined.summary(switches=1)
    assert_allclose(summary["mean_loss"] * 3, [8.5, 8.5, 12, 12, 0, 3, 8.5], atol=1e-9)
    assert_allclose(summary["rmse"] ** 2, summary["mean_loss"], atol=1e-9)
    assert_allclose(summary["mae"] * 3, [5, 5, 6, 6, 0, 3, 5], atol=1e-6)
    assert summary.loc["best expert", "note"] == "c, among the 1 of 3 experts without gaps"
    assert_allclose(combined.expert_regret(), [[2, 1, 4.25], [2, 5, -3.75], [3, 4, -3.5]])

    summary = ol.combine(forecasts.assign(c=NAN), y, learner=HEDGE).summary(switches=0)
    assert summary["mean_loss"].iloc[2:-1].isna().all()
    assert summary["note"].iloc[2:-1].str.startswith("left out").all()


@pytest.mark.parametrize(
    ("learners", "chooser", "message"),
    [
        ([], HEDGE, "one or more"),
        ([ol.Convex(HEDGE, Square())], HEDGE, "all hold a loss"),
        ([HEDGE, ol.Specialists(HEDGE)], HEDGE, "sleep"),
    ],
)
def test_a_pool_refuses_learners_that_do_not_fit(learners, chooser, message):
    with pytest.raises(TypeError, match=message):
        ol.Pool(learners, chooser)


def test_a_pool_of_forecasters_has_its_regret_against_the_members(x64):
    forecasts, y = table()
    forecasts.iloc[7] = NAN
    game = ol.adversaries.Table(y.to_numpy(), advice=forecasts.to_numpy())
    members = [ol.Convex(ol.Specialists(ol.Hedge(eta)), Square()) for eta in (0.0, 1.0)]
    result = ol.run(ol.Pool(members, ol.Convex(HEDGE, Square())), game, record="actions")
    alone = np.array([ol.run(member, game).loss for member in members])
    assert_allclose(result.loss, np.nansum((result.history["actions"] - y.to_numpy()) ** 2))
    assert_allclose(result.expert_regret, result.loss - alone)
    assert result.comparator == "best member"
    assert result.bound.valid
    assert result.regret <= result.bound.value


def test_a_pool_of_one_rate_is_that_rate():
    forecasts, y = table()
    expected = ol.combine(forecasts, y, learner=HEDGE, delay=1).weights
    pool = ol.Pool([ol.Specialists(HEDGE)] * 2, ol.AdaHedge())
    assert_allclose(ol.combine(forecasts, y, learner=pool, delay=1).weights, expected, atol=1e-12)


@pytest.fixture
def electric(shared):
    frame = pd.read_csv(shared("data/electric_experts.csv")) / 1000
    return frame.drop(columns="y"), frame["y"]


def test_every_run_of_opera(shared, electric):
    masks = {"awake": "data/electric_awake.csv", "frac": "data/electric_awake_fractional.csv"}
    paths = sorted(shared("expected/opera").glob("elec_*.csv"))
    assert len(paths) == 20
    for path in paths:
        _, model, loss, gradient, mask = path.stem.split("_")
        combined = ol.combine(
            *electric,
            learner=OPERA[model],
            loss=LOSSES[loss],
            gradient=gradient == "grad",
            awake=pd.read_csv(shared(masks[mask])) if mask in masks else None,
        )
        expected = pd.read_csv(path).to_numpy()
        found = np.vstack([combined.weights, combined.next_weights])
        assert_allclose(combined.predictions, expected[:-1, 0], 0, 1e-9, err_msg=path.name)
        assert_allclose(found, expected[:, 1:], 0, 1e-9, err_msg=path.name)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_oracles_of_opera(shared, electric, loss):
    def expected(oracle):
        return pd.read_csv(shared(f"expected/opera/oracle_{oracle}_{loss}_all.csv"))["mean_loss"]

    combined = ol.combine(*electric, learner=HEDGE, loss=LOSSES[loss])
    shifting = expected("shifting")
    for switches in 0, 1, 5, 20, len(shifting) - 1:
        found = combined.summary(switches=switches)["mean_loss"]
        assert found["best sequence"] == pytest.approx(shifting[switches], abs=1e-6)
    for oracle in ["expert", "convex"] + ["linear"] * (loss == "square"):
        assert found[f"best {oracle}"] == pytest.approx(expected(oracle)[0], abs=1e-6)


def test_the_default_beats_that_of_opera_in_any_units(shared):
    shares = []
    for name, target, others, opera in [
        ("electric_experts", "y", [], 1457.48),
        ("regional_load_experts", "y", ["date", "rte_dayahead"], 1056.95),
        ("trump_approval", "five_thirty_eight", ["ordinal_date"], 0.6257),
    ]:
        forecasts = pd.read_csv(shared(f"data/{name}.csv")).drop(columns=others)
        y = forecasts.pop(target)
        combined = ol.combine(forecasts, y)
        shares.append(np.sqrt(((combined.predictions - y) ** 2).mean()) / opera)
        for scale in 1e-6, 1e6:
            scaled = ol.combine(forecasts * scale, y * scale)
            assert_allclose(scaled.weights, combined.weights, atol=1e-10)
    assert max(shares) < 1
    assert np.prod(shares) ** (1 / 3) <= 0.93
