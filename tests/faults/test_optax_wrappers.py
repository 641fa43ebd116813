"""Optimisers that wrap another, or keep an iterate of their own, stay in the domain."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol

BALL = ol.sets.Ball(1)
GRADIENTS = np.random.default_rng(0).normal([1, 0.3], 1, (40, 2))


def project(point):
    return point / max(1, np.linalg.norm(point))


def played(*optimiser, **settings):
    result = ol.run(ol.FromOptax(BALL, *optimiser, **settings), GRADIENTS, record="actions")
    return result.history["actions"], result.state


def test_a_schedule_free_optimiser_averages_projected_iterates():
    x, z, points = np.zeros(2), np.zeros(2), []
    for t, gradient in enumerate(GRADIENTS, 1):
        points.append(0.9 * x + 0.1 * z)
        z = project(z - 0.5 * gradient)
        x = x + (z - x) / t
    actions, state = played(optax.contrib.schedule_free_sgd(0.5))
    assert_allclose(actions, points, atol=1e-9)
    assert_allclose(optax.contrib.schedule_free_eval_params(state.inner, state.point), x, atol=1e-6)


@pytest.mark.parametrize("wrap", [optax.chain, lambda x: optax.MultiSteps(x, 3)])
def test_a_wrapped_schedule_free_optimiser_is_evaluated_in_the_domain(wrap):
    _, state = played(wrap(optax.contrib.schedule_free_adamw(0.5)))
    z, b1 = (optax.tree.get(state.inner, name) for name in ("z", "b1"))
    assert np.linalg.norm([z, (state.point - (1 - b1) * z) / b1], axis=1).max() <= 1 + 1e-6


def test_lookahead_plays_its_fast_parameters():
    fast, slow, points = np.zeros(2), np.zeros(2), []
    for t, gradient in enumerate(GRADIENTS, 1):
        points.append(fast)
        fast = fast - 0.5 * gradient
        if t % 3 == 0:
            fast = slow = project(slow + 0.4 * (fast - slow))
        fast = project(fast)
    actions, _ = played(lambda eta: optax.lookahead(optax.sgd(eta), 3, 0.4), eta=0.5)
    assert_allclose(actions, points, atol=1e-9)


def test_multi_steps_moves_once_for_several_gradients():
    point, points = np.zeros(2), []
    for gradients in GRADIENTS.reshape(10, 4, 2):
        points += [point] * 4
        point = project(point - 0.5 * gradients.mean(0))
    assert_allclose(
        played(optax.MultiSteps(optax.sgd(0.5), 4))[0], points, atol=1e-6
    )  # optax sums in float32.


@pytest.mark.parametrize("learner", [ol.AdaGrad(BALL), ol.Hedge(prior=[0.2, 0.3, 0.5])], ids=repr)
def test_tree_map_params_reaches_the_optimisers_beside_a_learner(learner):
    optimiser = optax.chain(optax.trace(0.9), ol.as_optax(learner))
    state = optimiser.init({"w": jnp.ones(2), "b": jnp.ones(())})
    mapped = optax.tree_map_params(optimiser, lambda x: x + 1, state)
    chex.assert_trees_all_equal(mapped, (jax.tree.map(lambda x: x + 1, state[0]), state[1]))
    shapes = optax.tree_map_params(optimiser, jnp.size, state, transform_non_params=jnp.size)
    assert shapes == jax.tree.map(jnp.size, state)
