"""Models with pytrees of parameters, and metrics, against NumPy loops."""

import dataclasses
import pickle
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax

import olearn_jax as ol
from olearn_jax._engine.sequences import sequences_of
from olearn_jax.comparators import _best_points

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((26, 3), np.float32), RANDOM.integers(3, size=26)
START = {"w": RANDOM.standard_normal((3, 3), np.float32), "b": np.ones(3, np.float32)}
DATA, UNSOLVED = (
    ol.adversaries.Dataset((X[3:], Y[3:]), batch=4, epochs=3),
    ol.comparators.Surrogate(),
)
CENTRE = np.append(START["b"], START["w"]).astype(float)


def loss(params, batch):
    logits = batch[0] @ params["w"] + params["b"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()


def learner(eta=0.5, loss=loss, params=START):
    return ol.GradientTrick(ol.GradientDescent(ol.sets.Ball(1.0), eta), loss, params=params)


RECORD = {
    "test": lambda round: loss(round.action, (X, Y)),
    "train": ol.metrics.Mean(lambda round: round.loss),
    "counts": ol.metrics.Total(lambda round: {"zeros": round.outcome[1] == 0}),
}


def in_numpy(vector, x, y):
    logs = log_softmax(x @ vector[3:].reshape(3, 3) + vector[:3], 1)
    errors = (np.exp(logs) - np.eye(3)[y]) / len(y)
    return -logs[np.arange(len(y)), y].mean(), np.append(errors.sum(0), x.T @ errors)


def batches(seed):
    return sequences_of(DATA, [np.uint32(seed)], 18, np.dtype("f4"))[0].outcomes


def expected(eta, seed):
    offset, rows = np.zeros(12), []
    for x, y in zip(*batches(seed), strict=True):
        paid, gradient = in_numpy(CENTRE + offset, x, y)
        rows.append((paid, in_numpy(CENTRE + offset, X, Y)[0], CENTRE + offset))
        offset = offset - eta * gradient
        offset /= max(np.linalg.norm(offset), 1)
    return map(np.array, zip(*rows, strict=True))


def least(seed, rounds):
    x, y = (np.concatenate(part[:rounds]) for part in batches(seed))
    inside = {"type": "ineq", "fun": lambda u: 1 - (u - CENTRE) @ (u - CENTRE)}
    found = minimize(in_numpy, CENTRE, (x, y), jac=True, constraints=inside, tol=1e-12)
    return rounds * found.fun, found.x


def test_a_run_has_the_users_structure_and_its_true_regret():
    result = ol.run(learner(), DATA, seed=1, record=["actions", "outcomes", RECORD])
    (paid, test, points), (best, point), history = expected(0.5, 1), least(1, 18), result.history
    assert_allclose(history["actions"]["w"], points[:, 3:].reshape(18, 3, 3), atol=1e-5)
    assert_allclose(history["test"], test, 1e-5)
    assert_allclose(history["train"], paid.cumsum() / np.arange(1, 19), 1e-5)
    assert_allclose(history["counts"]["zeros"], (history["outcomes"][1] == 0).cumsum(0))
    assert_allclose(result.regret, paid.sum() - best, 1e-5)
    assert_allclose(result.solution.point["b"], point[:3], atol=1e-4)
    assert result.bound.valid and result.regret < result.surrogate_regret < result.bound.value
    assert pickle.loads(pickle.dumps(result)).solution.point.keys() == START.keys()


@pytest.mark.parametrize("engine", ["kernel", pytest.param("xla", marks=pytest.mark.slow)])
def test_a_sweep_in_a_folder(engine, tmp_path):
    options = {"seeds": 2, "checkpoints": 3, "record": ["actions", RECORD], "folder": tmp_path}
    study = ol.sweep(learner(ol.grid([0.1, 0.5])), DATA, engine=engine, **options)
    (paid, test, points), found = expected(0.1, 1), study.sel(eta=0.1, seed=1)
    assert_allclose(found["test"], test[5::6], 1e-5)
    assert_allclose(found["train"], paid.cumsum()[5::6] / [6, 12, 18], 1e-5)
    assert_allclose(found["actions.b"], points[5::6, :3], 1e-5)
    best = [least(1, rounds)[0] for rounds in (6, 12, 18)]
    assert_allclose(found["regret_curve"], paid.cumsum()[5::6] - best, 1e-5)
    assert study["valid_curve"].all() and ol.load_study(tmp_path).equals(study)
    with pytest.raises(ValueError, match="learner"):
        ol.sweep(learner(ol.grid([0.1, 0.5]), params=START | {"b": -START["b"]}), DATA, **options)


def test_a_wide_model_is_solved_without_hessians(monkeypatch):
    monkeypatch.setattr(_best_points, "_MOST_FOR_NEWTON", 0)
    best = ol.run(learner(), DATA, seed=1).solution
    assert_allclose(best.loss, least(1, 18)[0], 1e-6)
    assert 0 <= best.gap < 2e-6 * best.loss


def test_a_small_gradient_does_not_pass_for_a_best_point(monkeypatch):
    monkeypatch.setattr(_best_points, "_MOST_FOR_NEWTON", 0)
    anywhere = ol.comparators.BestPoint(ol.sets.Reals())
    x, y = (np.concatenate(part) for part in batches(1))
    best = 18 * minimize(in_numpy, CENTRE, (x, y), jac=True, tol=1e-12).fun
    assert_allclose(ol.run(learner(), DATA, seed=1, comparator=anywhere).solution.loss, best, 1e-6)
    faint = DATA.replace(data=(X[3:] * np.float32([1e-9, 1, 1]), Y[3:]))
    with pytest.raises(ValueError, match=r"no best point was found.*scale the data"):
        ol.run(learner(), faint, seed=1, comparator=anywhere)


@pytest.mark.slow
def test_a_stall_on_nearly_equal_features_does_not_pass_for_a_best_point():
    x = np.float64(X[3:])
    x[:, 0] = x[:, 1] + 3e-9 * x[:, 0]
    data, anywhere = DATA.replace(data=(x, Y[3:])), ol.comparators.BestPoint(ol.sets.Reals())
    with pytest.raises(ValueError, match="no best point was found"):
        ol.run(learner(), data, seed=1, comparator=anywhere)


def test_a_game_goes_on_and_its_state_is_saved(tmp_path):
    record = {"train": RECORD["train"]}
    first = ol.run(learner(), DATA, rounds=7, seed=1, record=record)
    rest = ol.run(learner(), DATA, rounds=11, start=first, record=record)
    paid, _, points = expected(0.5, 1)
    assert_allclose(rest.history["train"][-1], paid.mean(), 1e-5)
    with pytest.raises(ValueError, match="did not record the metric 'counts'"):
        ol.run(learner(), DATA, start=first, record={"counts": RECORD["counts"]})
    ol.save_state(tmp_path / "state.npz", learner(), first.state)
    state = ol.load_state(tmp_path / "state.npz", learner())
    state = learner().update(state, tuple(part[7] for part in batches(1)))
    assert_allclose(learner().predict(state)["b"], points[8, :3], 1e-5)
    with pytest.raises(ValueError, match="cannot continue"):
        ol.load_state(tmp_path / "state.npz", learner(params=START | {"b": -START["b"]}))


def test_the_average_of_online_to_batch_has_the_users_structure():
    averaging = learner().replace(learner=ol.OnlineToBatch(learner().learner, beta=0))
    record = {"mean": lambda round: round.average}
    result = ol.run(averaging, DATA, seed=1, record=record, comparator=UNSOLVED)
    *_, points = expected(0.5, 1)
    means = points[:, :3].cumsum(0) / np.arange(1, 19)[:, None]
    assert_allclose(result.history["mean"]["b"], means, 1e-5)
    assert_allclose(averaging.average(result.state)["b"], means[-1], 1e-5)
    assert 0 < averaging.excess_bound(result.state, START).value < np.inf


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Network:
    layers: list
    activation: Callable
    order: np.ndarray
    slope: float

    def __call__(self, x):
        return self.activation(self.slope * x[:, self.order] @ self.layers[0]) @ self.layers[1]


def test_a_network_plays_with_no_valid_bound_and_no_regret():
    def of_network(model, batch):
        return optax.softmax_cross_entropy_with_integer_labels(model(batch[0]), batch[1]).mean()

    start = Network([START["w"], START["w"].T], jax.nn.relu, np.array([2, 0, 1]), 0.5)
    trick = learner(0.1, of_network, start)
    result = ol.run(trick, DATA)
    model = trick.predict(result.state)
    assert (model.activation, model.slope) == (jax.nn.relu, 0.5)
    assert of_network(model, (X, Y)) < 0.9 * of_network(start, (X, Y))
    assert not result.bound.valid
    with pytest.raises(ValueError, match="not convex"):
        _ = result.regret
    study = ol.sweep(trick, DATA, record={"train": RECORD["train"]})
    assert_allclose(study["train"], result.loss / 18, 1e-5)
    assert study["regret"].isnull() and not study["valid"] and "not convex" in study.reasons
    with pytest.raises(ValueError, match=r"cannot be found.*not convex"):
        ol.stats.summary(study)


def test_an_unsolved_model_has_a_valid_bound_only_if_it_is_vouched_for():
    assert not ol.run(learner(), DATA, comparator=UNSOLVED).bound.valid
    vouched = learner(loss=ol.losses.Custom(loss, convex=True))
    result = ol.run(vouched, DATA, comparator=UNSOLVED)
    assert result.bound.valid and vouched.bound_against(result.state, START).valid
    far = START | {"b": START["b"] + 5}
    assert not vouched.bound_against(result.state, far).valid


def test_a_total_does_not_drift_in_float32():
    record = {"tenths": ol.metrics.Total(lambda round: jnp.float32(0.1))}
    study = ol.sweep(ol.Hedge(0.1), ol.adversaries.Bernoulli(2, 0.1), rounds=10**6, record=record)
    assert_allclose(study["tenths"].item(), 10**6 * float(np.float32(0.1)), 2e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: learner(params={"n": 3}), "array of floats"),
        (lambda: learner(params={"w": np.array([np.nan])}), "finite"),
        (lambda: learner(params={"w": ol.grid([1.0])}), "ol.grid"),
        (lambda: ol.GradientTrick(ol.Hedge(), loss, params=START), "convex set"),
        (lambda: ol.Pool([learner()], ol.GradientTrick(ol.Hedge(), loss)), "cannot hold a model"),
        (lambda: ol.run(learner(), (X, Y)), "Dataset"),
        (lambda: learner().init(3), "must be 12"),
        (lambda: ol.run(learner(params=None), DATA), "params=start"),
        (lambda: ol.run(learner(), ol.adversaries.Table(Y, features=X)), "in the outcome"),
        (lambda: ol.run(learner(loss=lambda *x: loss(*x) * np.random.rand()), DATA), "generator"),
        (lambda: ol.metrics.Mean("loss"), "function of an ol.Round"),
        (lambda: ol.run(learner(), DATA, record=RECORD["train"]), "needs a name"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
