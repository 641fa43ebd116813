"""Learners on their own grids, masked runs, recorded functions, and settings that can be swept."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._engine.records import QUANTITIES
from olearn_jax._sweep.players.tiles import Task
from olearn_jax.adversaries import Bernoulli, ChargeHeaviest, Table
from olearn_jax.schedules import InverseSqrt, Power
from olearn_jax.sets import Ball, Box
from tests.sampling import sampled

LOSSES = np.random.default_rng(0).random((40, 3))
ENGINES = sampled(["kernel", "xla"], 2)
LEARNERS = {
    "slow": ol.Hedge(ol.grid([0.1, 0.2], name="rate")),
    "fast": ol.Hedge(ol.grid([1, 2, 3], name="rate")),
    "few": ol.Hedge(ol.grid([0.5])),
    "more": ol.Hedge(ol.grid([0.5, 0.7])),
}


def test_each_child_is_the_sweep_of_its_learner(tmp_path, monkeypatch):
    adversary, options = (
        Bernoulli(3, ol.grid([0.1, 0.2])),
        {"rounds": 20, "seeds": 2, "checkpoints": 2},
    )
    tree = ol.compare(LEARNERS, adversary, folder=tmp_path, **options)
    assert list(tree.children) == list(LEARNERS)
    for name, learner in LEARNERS.items():
        xr.testing.assert_allclose(tree[name].to_dataset(), ol.sweep(learner, adversary, **options))
        xr.testing.assert_identical(ol.load_study(tmp_path)[name], tree[name])
    played, runs = [], Task.runs
    monkeypatch.setattr(
        Task, "runs", lambda x: played.append(len(x.settings) * len(x.sequences)) or runs(x)
    )
    more = LEARNERS | {"fast": ol.Hedge(ol.grid([1, 2, 3, 4], name="rate"))}
    ol.compare(more, adversary, folder=tmp_path, extend=True, **options)
    assert (sum(played), ol.load_study(tmp_path)["fast"].sizes["rate"]) == (4, 4)


def test_wrong_calls_name_compare_or_its_needs():
    learners = {f"hedge {n}": ol.Hedge(ol.grid(np.geomspace(0.1, n + 1, 13))) for n in range(6)}
    with pytest.raises(MemoryError, match=r"use ol\.compare.*15,600 runs"):
        ol.sweep(learners, Bernoulli(3), rounds=20, seeds=200)
    with pytest.raises(TypeError, match="dict of learners"):
        ol.compare(ol.Hedge(), LOSSES)
    with pytest.raises(ValueError, match="no slash"):
        ol.compare({"1/t": ol.Hedge()}, LOSSES)
    with pytest.raises(ValueError, match='"raise" or "mask"'):
        ol.sweep(ol.Hedge(), LOSSES, on_nan="skip")


def diverging():
    descent = ol.GradientDescent(Box(-np.inf, np.inf), ol.grid([0.1, 1e40, 1e100]))
    return ol.GradientTrick(descent, ol.losses.Square()), Table(LOSSES[:, 0], features=LOSSES)


def overflows_in(eta):
    x = np.zeros(3)
    with np.errstate(over="ignore", invalid="ignore"):
        for t, row in enumerate(LOSSES, 1):
            if not np.isfinite((x @ row - row[0]) ** 2):
                return t
            x -= eta * 2 * (x @ row - row[0]) * row
    return 0


@pytest.mark.parametrize("engine", ENGINES)
def test_a_divergent_rate_is_masked_from_its_round_on(engine, tmp_path):
    options = {"checkpoints": [2, 4, 40], "engine": engine, "folder": tmp_path}
    with pytest.raises(ValueError, match='on_nan="mask"'):
        ol.sweep(*diverging(), **options)
    with pytest.warns(RuntimeWarning, match="2 of 3 runs gave a NaN and are masked"):
        study = ol.sweep(*diverging(), on_nan="mask", **options)
    assert (
        study["bad_round"].values.tolist()
        == [overflows_in(x) for x in study.eta.values]
        == [0, 5, 3]
    )
    assert np.isnan(study["regret"]).values.tolist() == [False, True, True]
    assert np.isnan(study["loss_curve"]).sum("round").values.tolist() == [0, 1, 2]
    assert "NaN" in study.attrs["reasons"] and not study["valid"][1:].any()


@pytest.mark.slow
def test_a_table_with_a_nan_is_masked_beside_a_comparator():
    tables = np.stack([LOSSES, LOSSES])
    tables[1, 20, 1] = np.nan
    with pytest.warns(RuntimeWarning, match="round 21 with sequence=1"):
        study = ol.sweep(
            ol.Hedge(1), tables, comparator=ol.comparators.BestMixture(), on_nan="mask"
        )
    assert_allclose(study["regret"], [ol.sweep(ol.Hedge(1), LOSSES)["regret"], np.nan])


@pytest.mark.parametrize("engine", ENGINES)
def test_run_and_sweep_record_the_same(engine):
    def facts(round):
        entropy = -(round.weights * jnp.log(round.weights)).sum()
        return jnp.array([round.t, entropy, round.outcome[0], round.next_state.behind.max()])

    game, record = (ol.Hedge(0.5), ChargeHeaviest(3)), [*QUANTITIES, {"facts": facts}]
    study = ol.sweep(*game, rounds=20, record=record, checkpoints=[1, 7, 8, 20], engine=engine)
    history = ol.run(*game, rounds=20, record=record).history
    assert study.attrs["engine"] == engine and len(history) == len(QUANTITIES) + 1
    for name, values in history.items():
        found = study.get(f"{name}_curve", study[name])
        assert_allclose(found, values[np.array([0, 6, 7, 19])], 1e-5, 1e-6)
    assert_allclose(study["facts"][0], [0, np.log(3), 1, 1], 1e-6)


def test_a_recorded_function_is_part_of_the_study(tmp_path):
    def sweep(scale, **options):
        return ol.sweep(ol.Hedge(0.5), LOSSES, record={"x": lambda r: scale * r.loss}, **options)

    assert_allclose(sweep(2.0)["x"], 2 * sweep(1.0, folder=tmp_path)["x"])
    with pytest.raises(ValueError, match="a function to record"):
        sweep(3.0, folder=tmp_path)
    with pytest.raises(ValueError, match="already use the name 'eta'"):
        ol.sweep(LEARNERS["few"], LOSSES, record={"eta": lambda r: r.loss})


def test_schedules_are_swept():
    study = ol.sweep(ol.Hedge(Power(ol.grid([0.5, 2]), ol.grid([0.5, 1]))), LOSSES)
    for scale, exponent in ((0.5, 1), (2, 0.5)):
        rates = scale / np.arange(1, 41) ** exponent
        weights = np.exp(-rates[:, None] * (LOSSES.cumsum(0) - LOSSES))
        found = study.sel(scale=scale, exponent=exponent)
        assert_allclose(found["loss"], ((weights * LOSSES).sum(1) / weights.sum(1)).sum(), 1e-12)
        bound = np.log(3) / rates[-1] + np.ptp(LOSSES, axis=1).max() ** 2 * rates.sum() / 8
        assert_allclose(found["bound"], bound, 1e-12)
    assert_allclose(InverseSqrt(2)(np.array([0, 3])), [2, 1])


@pytest.mark.slow
def test_a_schedule_and_an_optimisers_setting_are_tuned():
    learner = ol.FromOptax(Ball(1), optax.adam, InverseSqrt(1), settings={"b1": 0.5})
    tuned = ol.tune(learner, LOSSES - 0.5, ["scale", "b1"], steps=20)
    assert tuned.regret < tuned.history[0]
    assert tuned.learner.eta.scale != 1 and 0 < tuned.learner.settings["b1"] < 1


def test_an_optimisers_settings_are_swept():
    settings = {"momentum": ol.grid([0, 0.5]), "nesterov": False}
    learner = ol.FromOptax(Box(-9, 9), optax.sgd, InverseSqrt(0.1), settings=settings)
    study = ol.sweep(learner, LOSSES)
    for momentum in (0, 0.5):
        x, velocity, total = np.zeros(3), 0, 0
        for t, gradient in enumerate(LOSSES, 1):
            total, velocity = total + x @ gradient, gradient + momentum * velocity
            x = x - 0.1 / t**0.5 * velocity
        assert_allclose(study["loss"].sel(momentum=momentum), total, 1e-12)
    with pytest.raises(TypeError, match="takes b1, b2"):
        ol.FromOptax(Ball(1), optax.adam, 0.1, settings={"beta": 0.5})


def test_adagrads_scale_and_its_bound():
    gradients, scales = LOSSES[:, :1] - 0.5, np.array([0.1, 1, 4])
    study = ol.sweep(ol.AdaGrad(Box(-1, 1), scale=ol.grid(scales)), gradients)
    x, total, roots = 0 * scales, 0, np.sqrt(np.cumsum(gradients**2))
    for gradient, root in zip(gradients, roots, strict=True):
        total, x = total + x * gradient, np.clip(x - scales * 2**0.5 * gradient / root, -1, 1)
    assert_allclose(study["loss"], total, 1e-12)
    assert_allclose(study["bound"], (scales + 1 / scales) * 2**0.5 * roots[-1], 1e-12)


GRID = ol.grid([0.1, 0.2])


@pytest.mark.parametrize(
    "call",
    [
        lambda: optax.adam(GRID),
        lambda: ol.FromOptax(Ball(1), optax.adam(0.1, b1=GRID)),
        lambda: ol.sweep(ol.Hedge(lambda t: GRID / jnp.sqrt(t + 1)), LOSSES),
        lambda: ol.sweep(ol.Hedge(optax.linear_schedule(GRID, 0, 10)), LOSSES),
        lambda: ol.sweep(ol.Hedge(optax.constant_schedule(GRID)), LOSSES),
    ],
)
def test_a_grid_out_of_reach_names_the_cure(call):
    with pytest.raises(
        TypeError, match=r"^an ol.grid is not a number.*ol\.schedules.*eta=ol\.grid"
    ):
        call()


def test_a_point_of_one_coordinate_is_a_forecast():
    learner = ol.GradientTrick(ol.GradientDescent(Box(0, 1), 0.25), ol.losses.Absolute())
    assert ol.run(learner, np.ones((3, 1))).loss == 1 + 0.75 + 0.5
    with pytest.raises(ValueError, match=r"Table\(y, dimension=1\)"):
        ol.run(learner, np.ones(3))
    with pytest.raises(ValueError, match="features=X"):
        ol.run(learner, np.ones((3, 2)))
