"""Every learner passes `ol.check_learner`. A learner joins with a row in tests/rows/."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import olearn_jax as ol
from tests.rows import all_rows
from tests.sampling import sampled


@pytest.mark.optimised
@pytest.mark.parametrize("row", sampled(all_rows(), 40), ids=lambda row: row.name)
def test_conforms(row):
    ol.check_learner(
        row.learner, row.table, reference=row.reference, differentiable=row.differentiable
    )


def test_every_exported_learner_has_a_row():
    def kinds(node):
        if isinstance(node, ol.Learner):
            yield type(node)
        for child in node if type(node) is tuple else getattr(node, "__dict__", {}).values():
            yield from kinds(child)

    names = [getattr(space, name) for space in (ol, ol.bandits) for name in space.__all__]
    exported = {x for x in names if isinstance(x, type) and issubclass(x, ol.Learner)}
    covered = {kind for row in all_rows() for kind in kinds(row.learner)}
    assert exported - covered == {
        ol.Learner,
        ol.PointLearner,
        ol.PortfolioLearner,
        ol.Reduction,
        ol.bandits.Bandit,
    }


class Softmax(ol.Learner):
    eta: float

    def init(self, size, key=None):
        return jnp.zeros(size)

    def predict(self, totals):
        return jax.nn.softmax(-self.eta * totals)

    def update(self, totals, losses):
        return totals + losses


class Boastful(Softmax):
    def bound(self, totals):
        return ol.Bound(0.01)


class Unstable(Softmax):
    def init(self, size, key=None):
        return jnp.zeros(size, int)


class Unnormalised(Softmax):
    def predict(self, totals):
        return jnp.exp(-self.eta * totals)


class AfterTheLosses(ol.Game):
    def score(self, move, losses):
        return super().score(move.with_weights(jax.nn.softmax(-move.state - losses)), losses)


class Peeking(Softmax):
    game = AfterTheLosses()


class Proving(Softmax):
    init = lambda self, size, key=None: {"proof": jnp.zeros(size)}  # noqa: E731
    predict = lambda self, state: jax.nn.softmax(-self.eta * state["proof"])  # noqa: E731
    update = lambda self, state, losses: {"proof": state["proof"] + losses}  # noqa: E731


class Detached(Softmax):
    def predict(self, totals):
        return jax.nn.softmax(-jax.lax.stop_gradient(self.eta) * totals)


class Restless(Softmax):
    def __post_init__(self):
        object.__setattr__(self, "name", str(id(self)))
        super().__post_init__()

    name: str = ""


class Moody(Softmax):
    def init(self, size, key=None):
        return jnp.full(size, 0.0)  # Weakly typed, unlike every later state.


def test_a_users_learner_conforms():
    ol.check_learner(Softmax(0.5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "fault"),
    [
        (Boastful(0.5), "exceeds its bound"),
        (Unstable(0.5), "dtypes of the state"),
        (Moody(0.5), "weak type"),
        (Restless(0.5), "traced anew"),
        (Unnormalised(0.5), "sum to 1"),
        (Peeking(0.5), "Cover's identity"),
        (Proving(0.5), "without its state's `proof`"),
        (Detached(0.5), "finite differences"),
    ],
)
def test_a_fault_is_named(learner, fault):
    with pytest.raises(AssertionError, match=fault):
        ol.check_learner(learner, differentiable=isinstance(learner, Detached))


SCALE = [1.0]


def scaled(losses):
    return SCALE[0] * losses


class Branching(Softmax):
    def update(self, totals, losses):
        return totals + jax.lax.cond(totals[0] >= 0, scaled, scaled, losses)


@pytest.mark.slow
def test_an_edit_to_a_global_is_no_fault():
    for SCALE[0] in 1.0, 3.0:
        plain = ol.run(Softmax(0.5 * SCALE[0]), losses := np.eye(3))
        ol.check_learner(Branching(0.5), losses, reference=lambda _, x=plain: {"loss": x.loss})


@pytest.mark.slow
def test_a_fault_is_named_without_jit():
    with jax.disable_jit(), pytest.raises(AssertionError, match="exceeds its bound"):
        ol.check_learner(Boastful(0.5), np.eye(2))


@pytest.mark.slow
def test_a_false_bound_is_named_before_a_gradient_that_cannot_be_taken():
    class Looping(Softmax):
        bound = Boastful.bound

        def update(self, totals, losses):
            return jax.lax.while_loop(lambda x: x[0] < 0, jnp.abs, totals + self.eta * losses)

    with pytest.raises(AssertionError, match="exceeds its bound"):
        ol.check_learner(Looping(0.5))


def test_a_wrong_reference_is_noticed():
    with pytest.raises(AssertionError, match="reference in the actions"):
        ol.check_learner(Softmax(0.5), reference=lambda table: {"actions": np.full((24, 3), 1 / 3)})
