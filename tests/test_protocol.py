"""The protocol: one move a round, users' subclasses and reductions, and learners that sample."""

from typing import Generic

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax.adversaries import Table
from olearn_jax.losses import Square
from olearn_jax.sets import Ball
from tests.catalogue import build
from tests.sampling import sampled

_random = np.random.default_rng(0)
LOSSES, OUTCOMES = _random.random((20, 3)), _random.random(20)
GAPPED = np.where((_random.random((20, 3)) < 0.3) & (np.arange(3) > 0), np.nan, LOSSES)
FRAME, SERIES = pd.DataFrame(GAPPED), pd.Series(OUTCOMES)


def actions(learner, table=LOSSES, **options):
    return np.asarray(ol.run(learner, table, record="actions", **options).history["actions"])


def equations(jaxpr):
    inner = [x for eqn in jaxpr.eqns for x in jax.tree.leaves(eqn.params) if hasattr(x, "eqns")]
    return len(jaxpr.eqns) + sum(map(equations, inner))


def test_a_nested_learner_moves_once_in_a_round():
    learner = ol.GradientTrick(ol.Specialists(ol.Squint()), Square())
    traced = jax.make_jaxpr(ol.run)(learner, Table(OUTCOMES, advice=GAPPED))
    assert equations(traced) <= 1500


def test_a_function_of_a_round_is_recorded():
    def facts(round):
        after = round.next_state.inner.behind - round.state.inner.behind
        played = round.weights @ round.context.advice
        return jnp.array([round.t, round.action - played, round.loss, round.outcome, after.std()])

    table, learner = Table(OUTCOMES, advice=LOSSES), ol.Convex(ol.Hedge(1.0), Square())
    t, error, loss, outcome, change = (
        ol.run(learner, table, record=["regret", {"x": facts}]).history["x"].T
    )
    expected = np.arange(20), 0 * OUTCOMES, (actions(learner, table) - OUTCOMES) ** 2, OUTCOMES
    assert_allclose([t, error, loss, outcome], expected, atol=1e-6)
    assert_allclose(change, ((LOSSES - OUTCOMES[:, None]) ** 2).std(1), atol=1e-6)
    with pytest.raises(ValueError, match="needs a new name"):
        ol.sweep(learner, table, record={"weights": facts})


class Idle:
    def update(self, state, losses):
        return super().update(state, 0 * losses)


class Even:
    def predict(self, state):
        return 0 * super().predict(state) + 1 / 3


VARIANTS = [
    (mixin, module, learner)
    for learner in (ol.Hedge(1.0), ol.Squint(), ol.AggregatingAlgorithm())
    for mixin, module in ((Idle, "mine"), (Even, "mine"), (Idle, "olearn_jax.mine"))
]


@pytest.mark.parametrize("variant", sampled(VARIANTS, 4))
def test_a_mixin_changes_the_rule_and_loses_the_theorem(variant):
    mixin, module, learner = variant
    kind = type("Mine", (mixin, type(learner)), {"__module__": module})
    mine = kind(**{k: x for k, x in vars(learner).items() if k != "_static"})
    table = np.tile([0.0, 1, 1], (5000, 1))
    each = 2 / 3 if learner.mix_rate is None else -np.log((1 + 2 / np.e) / 3)
    result, study = ol.run(mine, table), ol.sweep(mine, table)
    assert_allclose([result.regret, study["regret"]], 5000 * each, 1e-4)
    assert not (result.bound.valid or study["valid"] or mine.bound(result.state).valid)
    assert_allclose(
        actions(ol.Convex(mine, Square()), Table(OUTCOMES, advice=LOSSES)), LOSSES.mean(1), 1e-5
    )


def test_a_method_may_be_assigned_later():
    class Mine(Prod):
        pass

    Mine.update = lambda self, scores, losses, context=None: scores - losses
    assert_allclose(actions(Mine()), actions(ol.Hedge(1.0)), 1e-5)


def test_a_theorem_is_inherited_only_with_its_rule():
    class Claim:
        def bound(self, state):
            return ol.Bound(7.0)

    class Abstract(Claim, ol.Learner):
        pass

    def bound_of(*bases, **members):
        learner = type("Mine", bases, members)()
        return learner.bound(ol.Hedge().init(3)).value

    written = {name: getattr(Perturbed, name) for name in ("init", "predict", "update")}
    assert bound_of(Abstract, **written) == bound_of(Claim, Idle, ol.Hedge) == 7
    assert bound_of(Idle, Claim, ol.Hedge) == np.inf
    assert bound_of(ol.Hedge, log_weights=lambda self, state, context: -state.behind) == np.inf
    assert bound_of(ol.Hedge, check=lambda self: None) < np.inf


def test_a_subclass_of_a_reduction_may_change_the_weights():
    class Greedy(ol.Convex):
        def reweigh(self, own, weights, context):
            return jax.nn.one_hot(weights.argmax(), 3)

    losses = (LOSSES - OUTCOMES[:, None]) ** 2
    leaders = (losses.cumsum(0) - losses).argmin(1)
    result = ol.run(Greedy(ol.Hedge(), Square()), Table(OUTCOMES, advice=LOSSES))
    assert_allclose(result.loss, losses[np.arange(20), leaders].sum(), 1e-5)
    assert not result.bound.valid


@pytest.mark.parametrize(
    ("base", "name"),
    [
        *((ol.Convex, name) for name in ("predict", "weights", "log_weights", "update")),
        *((ol.Hedge, name) for name in ("score", "regret", "tracking_bound", "move", "learn_from")),
        (ol.Pool, "lift_bound"),
        *((ol.bandits.UCB1, name) for name in ("log_weights", "indices")),
    ],
)
def test_an_override_that_would_never_be_called_is_refused_where_it_is_defined(base, name):
    with pytest.raises(TypeError, match=f"Mine.{name}"):
        type("Mine", (base,), {name: lambda self, *_: None})


def test_the_protocol_is_small_and_public():
    members = [name for name in set(dir(ol.Learner)) - set(dir(Generic)) if name[:2] != "__"]
    assert len(set(members) - set(dir(ol.losses.Loss))) <= 18
    assert not [name for name in members if name.startswith("_")]


class ByMoves(ol.Learner):
    """Prod, as the pair of methods that engines call."""

    def init(self, size, key=None):
        return jnp.zeros(size)

    def move(self, scores, context):
        return ol.Move(scores, context, weights := jax.nn.softmax(scores), weights)

    def learn_from(self, scores, move, losses):
        return scores + jnp.log1p(0.5 * (move.weights @ losses - losses))


def test_predict_and_update_follow_from_move_and_learn_from():
    ours, plain = ByMoves(), Prod()
    states = (x.update(x.init(3), LOSSES[0]) for x in (ours, plain))
    assert_allclose(ours.predict(next(states)), plain.predict(next(states)), 1e-6)
    assert_allclose(actions(ours), actions(plain), 1e-6)


class Passing(ol.Reduction):
    def lift_bound(self, own, bound):
        return bound


class Halving(ol.Reduction):
    def translate(self, own, move, losses):
        return losses / 2, own

    def lift_bound(self, own, bound):
        return bound.times(2)


class HalvingEachRound(Halving):
    lifts_every_bound = True


def test_a_users_reduction_keeps_the_bounds_that_ours_do():
    inner = ol.FixedShare(0.5, 0.01)
    outers = Passing(inner), ol.Rescaled(inner, 0, 1), HalvingEachRound(inner), Halving(inner)
    states = [x.update(x.init(3), LOSSES[0]) for x in outers]
    against = ol.against
    for rival in ol.Movement(1, 1.0), against.Interval(1, 1), against.Rank(2), np.full(3, 1 / 3):
        passed, rescaled, halved, undeclared = (
            x.bound_against(state, rival) for x, state in zip(outers, states, strict=True)
        )
        assert passed.valid and halved.valid and passed.value == pytest.approx(rescaled.value)
        assert undeclared.valid == (not isinstance(rival, ol.Movement | against.Interval))
    found = [
        ol.run(x, LOSSES, comparator=ol.comparators.BestSequence(2)) for x in (outers[0], inner)
    ]
    assert found[0].bound.valid and found[0].bound.value == found[1].bound.value


def test_a_bound_against_a_point_needs_a_theorem_that_covers_it():
    def reason(learner, point):
        return learner.bound_against(learner.init(2), point).reason

    assert reason(ol.Hedge(1.0), [0.5, 0.5]) == reason(ol.AggregatingAlgorithm(), [0, 1]) == ""
    assert "single experts" in reason(ol.AggregatingAlgorithm(), [0.5, 0.5])
    assert "single experts" in reason(ol.Convex(ol.Hedge(1.0), Square()), [0.5, 0.5])
    for learner in ol.GradientDescent(Ball(1)), ol.MetaGrad(Ball(1), horizon=9):
        assert "outside" in reason(learner, [1, 1]) and not reason(learner, [0.6, 0.8])


class Batched(ol.Reduction):
    """Tells the inner learner the sum of every ten rounds. A fixed expert sees no difference."""

    def init_own(self, size, key):
        return jnp.zeros(size), jnp.int32(0)

    def tell(self, state, move, losses):
        total, count = state.own[0] + losses, (state.own[1] + 1) % 10
        told = super().tell(state, move, total).inner
        inner = jax.tree.map(lambda *x: jnp.where(count == 0, *x), told, state.inner)
        return state._replace(inner=inner, own=(total * (count > 0), count))

    def lift_bound(self, own, bound):
        return bound.provided(own[1] == 0)


def test_a_bound_against_fixed_experts_is_not_lifted_to_moving_ones():
    table, learner = np.tile(np.eye(2), (20, 1)), Batched(ol.FixedShare(1.0, 0.5))
    result = ol.run(learner, table, comparator=ol.comparators.BestSequence(39))
    assert result.regret == pytest.approx(20) and not result.bound.valid
    assert learner.bound(result.state).valid
    assert not learner.bound_against(result.state, ol.against.Interval(1, 1)).valid


def test_a_bound_against_other_rivals_says_nothing_of_a_point():
    member = ol.GradientTrick(ol.Hedge(0.0), Square())
    pool = ol.Pool([member], ol.GradientTrick(ol.Hedge(), Square()))
    universal = ol.UniversalPortfolio(portfolios=[[0.5, 0.5]])
    for learner in pool, Passing(pool), universal, ol.bandits.LinUCB():
        state = learner.init(2)
        assert learner.bound(state).valid and not learner.bound_against(state, [1, 0]).valid
    with pytest.raises(ValueError, match="rank"):
        ol.Squint().bound_against(ol.Squint().init(2), ol.against.Rank(0))
    with pytest.raises(TypeError, match=r"ol\.against"):
        ol.Squint().bound_against(ol.Squint().init(2), ol.comparators.BestExpert())
    advised = ol.bandits.Exp4(0.1)
    assert advised.bound_against(advised.init(2, jax.random.key(0)), [0.5, 0.5]).valid


def test_a_bound_for_single_assets_is_not_the_tightest_against_a_portfolio():
    learner = Halving(ol.SoftBayes(0.1))
    state = learner.update(learner.init(2), [1.0, 2.0])
    assert learner.bound(state).tightest < learner.bound(state).value
    for rival in [0.5, 0.5], ol.Movement(0, 0.0):
        assert learner.bound_against(state, rival).tightest == learner.bound(state).value


def test_a_pool_takes_the_span_of_the_losses_only_from_an_unchanged_rule():
    class Coarse(ol.AggregatingAlgorithm):
        mix_rate = 0.01
        current_rate = lambda self, state: 1.0  # noqa: E731
        update = lambda self, state, losses: super().update(state, losses / 100)  # noqa: E731
        bound = lambda self, state: super().bound(state)  # noqa: E731

    def is_valid(member):
        pool = ol.Pool([member], ol.Hedge())
        return pool.bound(pool.init(3)).valid

    assert is_valid(ol.AggregatingAlgorithm()) and is_valid(ol.Rescaled(Coarse(), 0, 1))
    assert not is_valid(Coarse())


def test_a_mixin_cannot_show_a_bandit_the_other_arms():
    peeking = type("Peeking", (), {"learn_from": lambda self, state, move, losses: state})
    with pytest.raises(TypeError, match="cannot override learn_from"):
        type("Mine", (peeking, ol.bandits.UCB1), {})


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(ol.AggregatingAlgorithm, ()), (ol.MultiplicativeWeights, (0.5,)), (ol.FixedShare, (1, 0.1))],
)
def test_an_overridden_rate_is_the_one_that_is_played(kind, settings):
    learner = type("Mine", (kind,), {"current_rate": lambda self, state: 0.0})(*settings)
    assert_allclose(learner.predict(learner.update(learner.init(3), LOSSES[0])), 1 / 3, 1e-6)


@pytest.mark.parametrize("hook", ["inner_learner", "inner_context"])
@pytest.mark.parametrize(
    "build",
    [
        lambda mine: mine(ol.Pool)([ol.Hedge()], ol.Hedge()),
        lambda mine: mine(ol.SwapRegret)(ol.Hedge()),
        lambda mine: mine(ol.StronglyAdaptive)(ol.Hedge(), levels=2),
    ],
)
def test_a_reduction_of_several_learners_calls_its_hooks(build, hook):
    def reached(self, *_):
        raise LookupError

    learner = build(lambda kind: type("Mine", (kind,), {hook: reached}))
    with pytest.raises(LookupError):
        jax.eval_shape(lambda: learner.move(learner.init(3)))


def test_a_users_learner_may_have_the_theorems_that_a_reduction_asks_for():
    class Patient(ByMoves):
        current_rate = lambda self, state: 0.5  # noqa: E731
        delayed_bound = lambda self, state, delay, pending: ol.Bound(7.0 * delay)  # noqa: E731
        second_order_bound = lambda self, state, squares, weighted, _: ol.Bound(weighted)  # noqa: E731

    class Changed(Patient):
        learn_from = lambda self, scores, move, losses: scores  # noqa: E731

    assert ol.run(ol.Delayed(Patient(), 2), LOSSES).bound.value == 14
    assert not ol.Delayed(Changed(), 2).bound(ol.Delayed(Changed(), 2).init(3)).valid
    assert ol.run(ol.bandits.ImportanceWeighted(Patient(), 1.0), LOSSES).bound.value == 30 + 60


def test_a_users_mix_loss_learner_may_have_a_bound_in_a_pool():
    class Mixing(ByMoves):
        mix_rate = 1.0

    class Proved(Mixing):
        dot_bound = lambda self, state: ol.Bound(7.0)  # noqa: E731

    def bound_of(member):
        return ol.run(ol.Pool([member], ol.Hedge(1.0)), LOSSES).bound

    assert not bound_of(Mixing()).valid
    assert bound_of(Proved()).valid and bound_of(Proved()).value == 7


class Smoothed(ol.Reduction):
    gamma: float = ol.field(within="[0, 1]")

    def init_own(self, size, key):
        return jnp.zeros(())

    def reweigh(self, own, weights, context):
        return (1 - self.gamma) * weights + self.gamma / weights.size

    def translate(self, own, move, losses):
        return losses, own + ((move.weights - move.inner.weights) * losses).sum()

    def lift_bound(self, own, bound):
        return ol.Bound(bound.value + own)


def test_a_users_reduction_nests_and_lifts_the_bound():
    inner = ol.run(ol.Squint(), LOSSES, record="actions")
    played = 0.75 * inner.history["actions"] + 0.25 / 3
    result = ol.run(Smoothed(ol.Squint(), 0.25), LOSSES)
    assert_allclose(result.loss, (played * LOSSES).sum(), 1e-5)
    assert_allclose(result.bound.value - inner.bound.value, result.loss - inner.loss, atol=1e-5)
    assert result.bound.valid and not ol.run(Smoothed(ol.Squint(), 0.25), 2 * LOSSES).bound.valid

    drawing = ol.run(Smoothed(ol.Randomised(ol.Squint()), 0.25), LOSSES, record="actions")
    assert_allclose(drawing.expected_regret, result.regret, atol=1e-5)
    assert drawing.bound.in_expectation and (drawing.history["actions"].max(1) == 1).all()
    with pytest.raises(TypeError, match="scores its own moves"):
        Smoothed(ol.Convex(ol.Hedge(), Square()), 0.25)


def test_a_reduction_has_only_the_bound_that_it_lifts():
    class Halved(ol.Reduction):
        def translate(self, own, move, losses):
            return losses / 2, own

    class Doubled(Halved):
        def lift_bound(self, own, bound):
            return bound.replace(value=2 * bound.value)

    class Changed(Doubled):
        def translate(self, own, move, losses):
            return losses / 4, own

    def bound_of(kind):
        learner = kind(ol.Hedge(1.0))
        return learner.bound(learner.init(3))

    assert [bool(bound_of(x).valid) for x in (Halved, Doubled, Changed)] == [False, True, False]
    assert bound_of(Doubled).per_expert is None


def test_another_game_has_another_theorem():
    class Cheap(ol.Game):
        def score(self, move, losses):
            return super().score(move, losses / 10)

    class Boastful(ol.Hedge):
        game = Cheap()

    class Honest(Boastful):
        def bound(self, state):
            return ol.Hedge.bound(self, state).times(0.1)

    result, plain = ol.run(Honest(1.0), LOSSES), ol.run(ol.Hedge(1.0), LOSSES)
    assert_allclose(10 * result.regret, plain.regret, 1e-5)
    assert result.bound.valid and not Boastful(1.0).bound(result.state).valid
    pooled, rescaled = lambda x: ol.Pool([x], ol.Hedge()), lambda x: ol.Rescaled(x, 0, 9)
    for outer in ol.Specialists, ol.Randomised, pooled, rescaled:
        learner = outer(Honest(1.0))
        assert not learner.bound(learner.init(3, jax.random.key(0))).valid


def test_defaults_from_the_loss_reach_pools_and_users_learners():
    class Mine(Prod):
        scale: float | None = ol.field(default=None, from_loss="span")

        def update(self, state, losses):
            return super().update(state, losses / self.scale)

    table, loss = Table(20 * OUTCOMES - 10, advice=20 * LOSSES - 10), Square(-10, 10)
    for one, same in (ol.Pool([ol.Hedge()], ol.Hedge()), ol.Hedge()), (Mine(), Mine(scale=400)):
        assert_allclose(*(actions(ol.Convex(x, loss), table) for x in (one, same)), atol=1e-4)
    alone = ol.AggregatingAlgorithm()
    games = [ol.Mixable(x, loss) for x in (ol.Pool([alone], alone), alone)]
    assert_allclose(*(actions(x, table) for x in games), atol=1e-3)


@pytest.mark.slow
def test_a_pool_combines_in_any_units():
    pool = ol.Pool([ol.Hedge()], ol.Hedge())
    small, large = (ol.combine(x * FRAME, x * SERIES, learner=pool).weights for x in (1, 1000))
    assert_allclose(small, large, atol=1e-12)
    assert_allclose(small, ol.combine(FRAME, SERIES, learner=ol.Hedge()).weights, atol=1e-12)


@pytest.mark.slow
def test_a_given_learning_rate_in_a_pool_keeps_its_units():
    learners = ol.Pool([ol.Hedge(1e-3)], ol.Hedge()), ol.Hedge(1e-3)
    assert_allclose(*(ol.combine(50 * FRAME, 50 * SERIES, learner=x).weights for x in learners))


class Perturbed(ol.Learner):
    """Its state holds a key."""

    horizon: float | None = None

    def init(self, size, key):
        return jnp.zeros(size), key

    def predict(self, state):
        totals, key = state
        return jax.nn.softmax(jax.random.gumbel(key, totals.shape, jnp.float32) - totals)

    def update(self, state, losses):
        return state[0] + losses, jax.random.fold_in(state[1], 0)


SAMPLERS = [
    ol.Doubling(Perturbed()),
    ol.Specialists(Perturbed()),
    ol.Specialists(ol.Doubling(ol.Randomised(ol.Hedge()))),
    ol.Doubling(ol.Specialists(Perturbed())),
]


@pytest.mark.parametrize("learner", sampled(SAMPLERS, 2))
def test_a_key_reaches_a_learner_that_samples(learner, tmp_path):
    first, again, other = (actions(learner, 0 * LOSSES, seed=seed) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
    assert len(np.unique(first[[0, 1, 3, 7, 15]], axis=0)) > 1
    state = ol.run(learner, LOSSES.astype(np.float32)).state
    ol.save_state(tmp_path / "state", learner, state)
    assert (
        learner.predict(ol.load_state(tmp_path / "state", learner)) == learner.predict(state)
    ).all()


def test_a_draw_inside_specialists_is_among_the_awake():
    inside, outside = (
        ol.Specialists(ol.Randomised(ol.BOA())),
        ol.Randomised(ol.Specialists(ol.BOA())),
    )
    assert (actions(inside, GAPPED) == actions(outside, GAPPED)).all()
    with pytest.raises(TypeError, match="would ignore the draws"):
        ol.Convex(inside, Square())


@pytest.mark.slow
@pytest.mark.parametrize("learner", sampled([Perturbed(), ol.Randomised(ol.Hedge())], 2))
def test_combine_takes_a_seed(learner, tmp_path):
    def combine(rows=20, **options):
        return ol.combine(FRAME[:rows], SERIES[:rows], learner=learner, **options)

    whole = combine(seed=1).predictions
    assert not whole.equals(combine(seed=2).predictions)
    combine(9, seed=1).save(tmp_path / "run")
    assert whole[9:].equals(combine(seed=1, start=tmp_path / "run").predictions)
    with pytest.raises(ValueError, match="same seed"):
        combine(start=tmp_path / "run")


@pytest.mark.slow
def test_a_learner_that_samples_is_searched_and_plays_games():
    drawing, plain = ol.Randomised(ol.Hedge(0.1)), ol.Hedge(0.1)
    found = [ol.worst_case(x, experts=2, rounds=4, budget=2000).regret for x in (drawing, plain)]
    assert_allclose(*found, 1e-5)
    play = ol.zero_sum(drawing, drawing, np.eye(2), rounds=1000)
    assert abs(play.value - 0.5) <= play.gap / 2 + 1e-6 < 0.1
    assert_allclose(1000 * play.row, np.round(1000 * play.row), atol=1e-3)


class Prod(ol.Learner):
    eta: float = 0.5

    def init(self, size, key=None):
        return jnp.zeros(size)

    def predict(self, scores):
        return jax.nn.softmax(scores)

    def update(self, scores, losses):
        return scores + jnp.log1p(self.eta * (self.predict(scores) @ losses - losses))


def test_a_late_outcome_is_learnt_at_the_weights_played():
    class Aware(Prod):
        takes_late_outcomes = True

        def update(self, scores, losses, context):
            weights = self.predict(scores if context.played is None else context.played)
            return scores + jnp.log1p(self.eta * (weights @ losses - losses))

    mass, played = np.ones(3), []
    for t in range(20):
        played.append(mass / mass.sum())
        if t >= 2:
            mass = mass * (1 + 0.5 * (played[t - 2] @ LOSSES[t - 2] - LOSSES[t - 2]))
    for learner in Aware(), ByMoves():
        assert_allclose(actions(ol.Delayed(learner, 2)), played, 1e-5)


def test_an_update_that_needs_no_weights_says_that_it_takes_late_outcomes():
    class Descent(ol.PointLearner):
        takes_late_outcomes = True
        init = lambda self, size, key=None: jnp.zeros(size)  # noqa: E731
        predict = lambda self, point: self.domain.project(point)  # noqa: E731
        update = lambda self, point, gradient: self.predict(point) - gradient  # noqa: E731

    class Changed(Descent):
        update = lambda self, point, gradient: point - point * gradient  # noqa: E731

    assert_allclose(actions(ol.Delayed(Descent(Ball(99)), 1))[-1], -LOSSES[:-2].sum(0), 1e-5)
    with pytest.raises(TypeError, match="takes_late_outcomes"):
        ol.run(ol.Delayed(Changed(Ball(99)), 1), LOSSES)


class Inline(Prod):
    def update(self, scores, losses):
        return scores + jnp.log1p(self.eta * (jax.nn.softmax(scores) @ losses - losses))


class Heedless(Prod):
    def update(self, scores, losses, context=None):
        return scores + jnp.log1p(self.eta * (self.predict(scores, context) @ losses - losses))


def test_an_outcome_that_may_be_late_and_is_not_is_no_cause_for_refusal():
    class Handing(Heedless):
        def update(self, scores, losses, context):
            return super().update(scores, losses, context)

    assert_allclose(*(ol.combine(FRAME, SERIES, learner=x).weights for x in (Handing(), Prod())))


def test_an_update_that_cannot_see_a_delay_is_refused():
    class Scaled(ol.BOA):
        def update(self, state, losses):
            return super().update(state, losses / 2)

    class Wrapping(ol.Learner):
        init = lambda self, size, key=None: ol.Hedge().init(size)  # noqa: E731
        predict = lambda self, state: ol.Hedge().predict(state)  # noqa: E731

        def update(self, state, losses, context):
            return ol.Hedge().update(state, losses * ol.Hedge().predict(state, context))

    for learner in Prod(), Inline(), Heedless(), Scaled(), Wrapping():
        with pytest.raises(TypeError, match=r"context\.played"):
            ol.run(ol.Delayed(learner, 1), LOSSES)
    with pytest.raises(TypeError, match=r"context\.played"):
        ol.run(ol.Delayed(ol.Pool([Inline()], ol.Hedge()), 1), LOSSES)

    def combine(known, rows, **options):
        outcomes = SERIES[:rows].where(np.arange(rows) < known)
        return ol.combine(FRAME[:rows], outcomes, learner=Prod(), **options)

    daily = combine(9, 10, start=combine(8, 9))
    assert daily.predictions[9] == combine(20, 20).predictions[9]
    for options in {"delay": 1}, {"start": combine(7, 9)}:
        with pytest.raises(TypeError, match=r"context\.played"):
            combine(20, 20, **options)


class Stateless(ol.Learner):
    takes_late_outcomes = True

    def init(self, size, key=None):
        return ()

    def predict(self, state):
        return jnp.array([0.5, 0.25, 0.25])

    def update(self, state, losses):
        return state


def test_a_learner_may_have_no_state(tmp_path):
    learner, regret = Stateless(), (LOSSES @ [0.5, 0.25, 0.25]).sum() - LOSSES.sum(0).min()
    nested = ol.Delayed(ol.Pool([learner, learner], ol.Hedge()), 1)
    found = [ol.run(learner, LOSSES).regret, jax.jit(ol.run)(nested, LOSSES).regret]
    found += [ol.sweep(learner, LOSSES, engine=x)["regret"] for x in ("kernel", "xla")]
    assert_allclose(found, regret, 1e-5)
    assert jax.jit(learner.update)((), LOSSES[0]) == learner.update((), LOSSES[0]) == ()
    ol.save_state(tmp_path / "state", learner, ())
    assert ol.load_state(tmp_path / "state", learner) == ()
    combined = ol.combine(LOSSES, OUTCOMES, learner=learner)
    assert_allclose(combined.predictions, LOSSES @ [0.5, 0.25, 0.25])


RESTARTED = [
    (lambda horizon: ol.Rescaled(ol.Hedge(horizon=horizon), 0, 2), 2 * LOSSES),
    (lambda horizon: ol.Ader(Ball(1), horizon=horizon), LOSSES - 0.5),
    (lambda horizon: ol.MetaGrad(Ball(1), horizon=horizon), LOSSES - 0.5),
    (lambda horizon: ol.SoftBayes(horizon=horizon), LOSSES + 0.5),
]


@pytest.mark.parametrize("case", sampled(RESTARTED, 4))
def test_doubling_is_a_fresh_learner_for_each_epoch(x64, case):
    build, table = case
    epochs = [ol.run(build(n), table[n - 1 : 2 * n - 1], record="actions") for n in (1, 2, 4, 8)]
    whole = ol.run(ol.Doubling(build(None)), table[:15], record="actions")
    played = np.concatenate([x.history["actions"] for x in epochs])
    assert_allclose(whole.history["actions"], played, atol=1e-12)
    assert_allclose(whole.bound.value, sum(x.bound.value for x in epochs), 1e-12)
    assert whole.bound.valid and whole.regret <= whole.bound.value
    assert_allclose(actions(ol.Doubling(build(4)), table[3:15]), played[3:], atol=1e-12)


def test_as_optax_goes_where_sgd_does():
    ours = ol.as_optax(ol.GradientDescent(Ball(100), 0.01))
    parameters, found = {"w": jnp.ones(2)}, []
    for each in ours, optax.sgd(0.01):
        both = optax.partition({"used": each, "unused": each}, {"w": "used"})
        found.append(both.update(parameters, both.init(parameters), parameters, value=1.0)[0])
    chex.assert_trees_all_close(*found)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("start", [0, 6])
def test_small_steps_move_parameters_of_half_precision(dtype, start):
    optimiser = ol.as_optax(ol.GradientDescent(Ball(100), 0.01))

    def step(_, carry):
        changes, state = optimiser.update(carry[0] - 3, carry[1], carry[0])
        return optax.apply_updates(carry[0], changes), state

    first = jnp.full(2, start, dtype)
    last, state = jax.lax.fori_loop(0, 1000, step, (first, optimiser.init(first)))
    assert_allclose([last.astype(float), start + state.point], 3, atol=0.05)


@pytest.mark.parametrize(
    "given", [(optax.lbfgs(),), (optax.lbfgs, 0.1), (optax.polyak_sgd(),), (optax.contrib.momo(),)]
)
def test_an_optimiser_that_needs_the_loss_is_refused_at_once(given):
    with pytest.raises(TypeError, match="only the gradient"):
        ol.FromOptax(Ball(1), *given)


@pytest.mark.parametrize(
    "call",
    [
        "RegretMatching(plus='no')",
        "RegretMatching(plus=0.5)",
        "RegretMatching(plus=np.ones(2))",
        "AdaGrad(Ball(1), diagonal='False')",
        "AdaGrad(Ball(1), diagonal=[0])",
    ],
)
def test_a_flag_is_true_or_false(call):
    with pytest.raises(TypeError, match="must be True or False, not"):
        build(call)


@pytest.mark.parametrize("kind", [ol.FixedShare, ol.MixingPastPosteriors])
def test_a_learner_under_the_dot_loss_has_its_own_bound_there(kind):
    learner = kind(1.0, 0.1)
    state = learner.update(learner.init(2), jnp.array([0.0, 1.0]))
    assert learner.dot_bound(state).value == learner.bound(state).value
