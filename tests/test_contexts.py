"""Contextual bandits, and losses that are awaited. See also tests/rows/bandits.py."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import olearn_jax as ol
from olearn_jax import bandits
from olearn_jax.adversaries import Classification, LinearArms, Table
from olearn_jax.sets import Ball, Box, Simplex

_random = np.random.default_rng(0)
X = _random.normal(size=(60, 2))
LABELS = (X @ _random.normal(size=(2, 3))).argmax(1)
WRONG = 1.0 - np.eye(3)[LABELS]
KEY = jax.random.key(0)
SQUARE_CB = bandits.SquareCB(ol.GradientDescent(Ball(1), 0.5), 10)


def test_the_worked_example_of_square_cb():
    context = ol.Context(features=[[0.2], [0.5], [0.9]])
    state = SQUARE_CB.observe(SQUARE_CB.init(1, KEY), 1, 2.0, context)  # Its coefficient is now 1.
    assert_allclose(SQUARE_CB.weights(state, context), [11 / 15, 1 / 6, 0.1], 1e-6)
    tied = ol.Context(features=[[0.2], [0.9], [0.2]])
    assert_allclose(SQUARE_CB.weights(state, tied), [0.45, 0.1, 0.45], 1e-6)


def test_square_cbs_constant_holds_in_one_round_and_is_nearly_attained(x64):
    """The worst true means, for each best arm, maximise a quadratic."""
    forecasts = _random.normal(size=(2000, 4)) * 10 ** _random.uniform(-2, 4, (2000, 1))
    p = np.asarray(jax.vmap(SQUARE_CB._explore)(forecasts))[:, None]
    lead = p - np.eye(4)
    means = forecasts[:, None] + 2 * lead / (10 * p)
    excess = (lead * means - 10 / 4 * p * (means - forecasts[:, None]) ** 2).sum(2)
    assert 0.999 < excess.max() / (2 * 3 / 10) <= 1 + 1e-9


def test_regret_is_against_the_arm_with_the_least_mean_and_the_bound_holds():
    learner = bandits.SquareCB(ol.VovkAzouryWarmuth(), ol.grid([3, 30, 300]))
    given = {"rounds": 400, "seeds": 32}
    study = ol.sweep(learner, LinearArms(4, 3, noise=ol.grid([0, 0.5])), **given)
    assert study["comparator"] == "best arm of each context" and study["valid"].all()
    assert_allclose(study["regret"].sel(noise=0), study["pseudo_regret"].sel(noise=0), atol=1e-3)
    # Noise adds nothing in the mean. Against each row's least loss, it would add about 60.
    assert (abs((study["regret"] - study["pseudo_regret"]).mean("seed")) < 5).all()
    assert (study["pseudo_regret"].mean("seed") < study["bound"].mean("seed")).all()


@pytest.mark.parametrize(
    ("domain", "holds"),
    [
        *((Ball(0.5), True), (Ball(0.4), False), (Ball(0.8, 1), False), (Ball(0.9, 1), True)),
        *((Box(-0.5, 0.5), True), (Box(-0.4, 1), False), (Simplex(), False)),
    ],
    ids=repr,
)
def test_square_cbs_bound_needs_the_true_coefficients_in_the_domain(domain, holds):
    game, arms = bandits.SquareCB(ol.AdaGrad(domain), 10).game, LinearArms(4, 3).prepare(KEY)
    losses, context = arms.draw(0, KEY)
    assert all(game.assumes(losses, context, arms._truth(context)).values()) == holds


def test_linucb_on_a_labelled_table_is_linucb_on_blocks_of_features():
    blocks = np.einsum("ab,td->tabd", np.eye(3), np.c_[X, np.ones(60)]).reshape(60, 3, 9)
    names = pd.Series(np.array(["ant", "bee", "cat"])[LABELS], dtype="category")
    ours, by_hand = (
        ol.run(bandits.LinUCB(), table, record="actions")
        for table in (
            Classification(pd.DataFrame(X), names, shuffle=False),
            Table(WRONG, features=blocks),
        )
    )
    assert_array_equal(ours.history["actions"], by_hand.history["actions"])
    assert ours.regret == by_hand.regret == (ours.history["actions"].argmax(1) != LABELS).sum()
    assert ours.comparator == "best arm of each context" and not ours.bound.valid


def test_a_rescaled_contextual_bandit_keeps_its_rival_and_its_bound():
    table = Table(WRONG, features=_random.normal(size=(60, 3, 2)))
    plain = ol.run(SQUARE_CB, table)
    doubled = ol.run(ol.Rescaled(SQUARE_CB, 0, 2), table.replace(outcomes=2 * WRONG))
    assert_allclose(
        [doubled.regret, doubled.bound.value], [2 * plain.regret, 2 * plain.bound.value]
    )


def test_each_epoch_shows_every_row_with_its_own_label():
    table = Classification(np.arange(60.0)[:, None], LABELS, intercept=False, epochs=2).prepare(KEY)
    losses, context = jax.vmap(lambda t: table.draw(t, KEY))(np.arange(table.rounds))
    rows = np.asarray(context.features, int).reshape(2, 60)
    assert_array_equal(np.sort(rows), [np.arange(60)] * 2)
    assert_array_equal(losses, WRONG[rows.ravel()])
    assert (rows[0] != rows[1]).any()


def test_a_late_loss_is_weighted_by_the_chance_that_its_arm_had():
    learner, pulls = bandits.Exp3(0.1), []
    state = learner.init(3, KEY)
    for _ in range(12):
        pull, state = learner.draw(state)
        pulls.append(pull)
    for pull in reversed(pulls):
        state = learner.observe(state, pull, 0.5)
    plays = np.bincount([x.arm for x in pulls], minlength=3)
    assert plays.all() and state.t == 12
    assert_allclose(learner.weights(state), jax.nn.softmax(-0.1 * plays * 0.5 * 3), 1e-5)
    assert "late" in learner.bound(state).reason


@pytest.mark.parametrize("learner", [bandits.Thompson(), ol.Rescaled(bandits.Exp3(0.1), 0, 2)])
def test_a_loss_that_is_on_time_is_learnt_as_without_a_pull(learner):
    ours = theirs = learner.init(3, KEY)
    for loss in 0.3, 0.6, 0.5:
        pull, ours = learner.draw(ours)
        ours = learner.observe(ours, pull, loss)
        theirs = learner.observe(theirs, learner.predict(theirs).argmax(), loss)
    jax.tree.map(assert_array_equal, ours, theirs)


def test_a_pull_keeps_its_context():
    first, context = SQUARE_CB.init(1, KEY), ol.Context(features=[[0.2], [0.5], [0.9]])
    pull, state = SQUARE_CB.draw(first, context)
    _, state = SQUARE_CB.draw(state, ol.Context(features=[[1.0], [2.0], [3.0]]))
    late, timely = SQUARE_CB.observe(state, pull, 1), SQUARE_CB.observe(first, pull.arm, 1, context)
    assert_array_equal(SQUARE_CB.weights(late, context), SQUARE_CB.weights(timely, context))


def test_a_late_loss_does_not_undo_a_commitment():
    learner, pulls = bandits.ExploreThenCommit(1), []
    state = learner.init(3, KEY)
    for _ in range(12):
        pull, state = learner.draw(state)
        pulls.append(pull)
    first = {int(x.arm): x for x in pulls}
    for arm in 0, 1, 2, 2:
        state = learner.observe(state, first[arm], arm / 2)
    assert_array_equal(learner.weights(state), [1, 0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Classification(X, X[:, 0]), "whole number or text, but row 1"),
        (lambda: Classification(X[:2], ["a", None]), "row 2 of y holds None"),
        (lambda: Classification(X[:2], pd.array([1, None])), "row 2 of y"),
        (lambda: Classification(X[:2], ["a", 1]), "mixes numbers and text"),
        (lambda: Classification(X, WRONG), "a class for each row"),
        (lambda: Classification(X, 0 * LABELS), "two classes or more"),
        (lambda: Classification(X[1:], LABELS), "each of the 60 labels"),
        (lambda: Classification(X, LABELS, shuffle="no"), "True or False"),
        (lambda: Classification([[0], [np.nan]], [0, 1]), "row 2, column 1"),
        (lambda: Classification(pd.DataFrame(X), pd.Series(LABELS)[::-1]), "another order"),
        (lambda: ol.run(bandits.UCB1(), Classification(X, LABELS)), "ContextualEpsilonGreedy"),
        (lambda: bandits.SquareCB(bandits.UCB1(), 1), "must be a point learner"),
        (lambda: bandits.SquareCB(ol.GradientTrick(ol.BOA(), ol.losses.Log()), 1), "square loss"),
        (lambda: SQUARE_CB.draw(SQUARE_CB.init(2, KEY), ol.Context(features=X[0])), r"\(arms, d\)"),
        (lambda: bandits.UCB1().init((3, 2)), "size"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_the_regret_against_each_fixed_arm_is_kept():
    result = ol.run(bandits.LinUCB(), LinearArms(4, 3), rounds=50, record="outcomes")
    assert_allclose(
        result.expert_regret, result.loss - result.history["outcomes"].sum(0), atol=1e-4
    )


def test_stray_spaces_make_no_class():
    assert_array_equal(Classification(X[:3], ["b", " a", "b "]).y, [1, 0, 1])
    with pytest.raises(ValueError, match="row 2 of y holds nothing"):
        Classification(X[:3], ["b", " ", "a"])
