"""What 0.2.0, the commit 0454aaf, stored, and the calls with which each file goes on."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import olearn_jax as ol
from olearn_jax.adversaries import Arms, Bernoulli, DriftingRegression, NoisyAdvice, Table
from tests.release import FIXTURES, calls
from tests.release.calls import HALF, ROUNDS, TABLES, build, numbers, of_frame

FOLDER = FIXTURES / "0454aaf"

_ON_LOSSES = """
    MixingPastPosteriors(1.5, 0.1); StronglyAdaptive(Hedge(), levels=6); SwapRegret(Hedge(1))
    ClassicExp3(0.2, 0.01); Exp3(); Exp3IX(); Exp3S(0.3, 0.01); ImportanceWeighted(AdaHedge())
    TsallisINF(); Thompson(); UCB1(); KLUCB(); MOSS(40); EpsilonGreedy(0.3); ExploreThenCommit(3)
"""
_ADVICE = numbers(ROUNDS, 4, 3, seed=7)
LEARNERS = calls.LEARNERS | {
    **{x.strip(): TABLES["losses"] for x in _ON_LOSSES.strip().replace("\n", ";").split(";")},
    "OptimisticGradientDescent(Ball(1), 0.3)": TABLES["gradients"],
    "StronglyAdaptive(AdaGrad(Ball(1)), lipschitz=1, levels=6)": TABLES["gradients"],
    "Exp4(0.5)": Table(numbers(ROUNDS, 3), advice=_ADVICE / _ADVICE.sum(2, keepdims=True)),
    "LinUCB()": Table(numbers(ROUNDS, 3), features=numbers(ROUNDS, 3, 2, seed=8) - 0.5),
}
STATES = {expression: f"state-{index:02}.npz" for index, expression in enumerate(LEARNERS)}
# A state in float64 has other leaves, since it keeps nothing of what rounding loses.
IN_FLOAT64 = "Hedge()", "Delayed(AdaHedge(), 2)", "VovkAzouryWarmuth(0.5)", "Thompson()", "UCB1()"


def second_half(expression):
    """A function from a state to the actions and the last bound of the learner that goes on."""
    learner, table = build(expression), LEARNERS[expression]
    context = ol.Context(table.advice, table.awake, table.hint, table.features)

    def step(state, row):
        return learner.update(state, *row), learner.predict(state, row[1])

    @jax.jit
    def play(rows, state):
        state, actions = jax.lax.scan(step, state, rows)
        return {"actions": actions, "bound": learner.bound(state).value}

    return functools.partial(play, jax.tree.map(lambda x: x[HALF:], (table.outcomes, context)))


def _wide(start, is_event=False, is_batch=False, **options):
    forecasts, outcomes = calls.forecasts_and_outcomes()
    if is_event:
        forecasts, outcomes = forecasts / 2, 1.0 * (outcomes > 0.9)
    if start is None:
        forecasts, outcomes = forecasts[:HALF], outcomes[:HALF].where(np.arange(HALF) < HALF - 3)
    if is_batch:
        forecasts = {"low": forecasts - 0.2, "high": forecasts + 0.2}
    return ol.combine(forecasts, outcomes, start=start, **options)


def _long(start, horizons, **options):
    issues = pd.date_range("2024-01-01", periods=ROUNDS)
    keys = [["north", "south"], issues, horizons], None, ["unique_id", "cutoff", "ds"]
    table = pd.MultiIndex.from_product(*keys).to_frame(index=False)
    table["ds"] = table["cutoff"] + pd.to_timedelta(table["ds"], "D")
    table["y"] = numbers(99)[table["ds"].dt.day_of_year] + (table["unique_id"] == "north")
    table[list("abc")] = table[["y"]].to_numpy() + numbers(len(table), 3, seed=9) - [0.5, 0.4, 0.7]
    if start is None:
        table = table[table["cutoff"] < issues[HALF]]
        table = table.assign(y=table["y"].where(table["ds"] < issues[HALF - 1]))
    table = table if len(horizons) > 1 else table.drop(columns="cutoff")
    return ol.combine_long(table, start=start, **options)


# Without a start, each gives the first half, whose last rows wait for their outcomes.
COMBINATIONS = {
    "default": _wide,
    "revisable": functools.partial(_wide, learner=ol.BOA(), delay=2, bias=True, revisable=2),
    "batch": functools.partial(
        _wide,
        is_batch=True,
        learner=ol.Hedge(0.5),
        loss={"low": ol.losses.Pinball(0.1), "high": ol.losses.Pinball(0.9)},
        block=2,
    ),
    "event": functools.partial(_wide, is_event=True, loss=ol.losses.Log()),
    "long": functools.partial(_long, horizons=[1], learner=ol.MLPoly()),
    "horizons": functools.partial(_long, horizons=[1, 2, 3]),
}


def of_combination(name, start):
    result = COMBINATIONS[name](start)
    parts = {"weights": result.weights, "predictions": pd.DataFrame(result.predictions)}
    parts |= {"record": result.expert_regret()[["rounds", "mean_loss", "regret"]]}
    parts |= {} if name == "event" else {"intervals": result.intervals(0.8)}
    return {part: frame.to_numpy(float) for part, frame in parts.items()}


def users_learner(edit=lambda eta: eta):
    class Prod(ol.Learner):
        eta: float = ol.field(within="(0, 0.5]")
        start: float = 0.0

        def init(self, size, key=None):
            return {"scores": jnp.full(size, self.start), "squares": jnp.zeros(size)}

        def predict(self, state):
            return jax.nn.softmax(state["scores"])

        def update(self, state, losses):
            r = (self.predict(state) * losses).sum() - losses
            scores = state["scores"] + jnp.log1p(edit(self.eta) * r)
            return {"scores": scores, "squares": state["squares"] + r**2}

        def bound(self, state):
            return ol.Bound(jnp.log(3) / self.eta + self.eta * state["squares"].max())

    return Prod(ol.grid([0.01, 0.03, 0.1]))


def users_study(rounds, learner=None, **more):
    record = {"heaviest": lambda round: round.weights.max()}
    options = {"rounds": rounds, "seeds": 4, "checkpoints": 4, "record": record}
    return ol.sweep(learner or users_learner(), Bernoulli(3), **options, **more)


def _extended(folder):
    for rates in [0.1, 1], [0.1, 0.3, 1]:
        game = ol.Hedge(ol.grid(rates)), Bernoulli(3)
        study = ol.sweep(*game, rounds=30, seeds=4, folder=folder, extend=True)
    return study


def _study(learners, adversary, play=ol.sweep, **options):
    return lambda folder: play(build(learners), adversary, seeds=4, folder=folder, **options)


FINISHED = {
    "user": functools.partial(users_study, 30),
    "linearised": _study(
        "GradientTrick(Hedge(grid([0.1, 1])), Square())",
        NoisyAdvice(3),
        rounds=30,
        checkpoints=3,
        record="expert_regret",
    ),
    "comparator": _study(
        "FixedShare(grid([0.1, 1]), 0.1)",
        Bernoulli(3),
        rounds=30,
        checkpoints=3,
        comparator=ol.comparators.BestSequence(2),
    ),
    "tree": _study(
        "dict(hedge=Hedge(grid([0.1, 1])), exp3=Exp3(grid([0.1, 0.2, 0.3])))",
        Arms([0.3, 0.5, 0.6]),
        ol.compare,
        rounds=30,
        checkpoints=3,
    ),
    "extended": _extended,
}
# In each job, the first two seeds are finished, and the others were stopped in mid-game.
LONG = 2000
STOPPED = {
    "user-stopped": functools.partial(users_study, LONG),
    "experts-stopped": _study(
        "dict(hedge=Hedge(grid([0.01, 0.1])), pool=Pool([Squint(), AdaHedge()], Hedge()))",
        Bernoulli(3),
        rounds=LONG,
        checkpoints=[10, 1500, LONG],
        record="weights",
    ),
    "bandits-stopped": _study(
        "dict(exp3=Exp3(), thompson=Thompson())", Arms([0.3, 0.5, 0.6]), rounds=LONG, dtype=float
    ),
    "indices-stopped": _study("dict(ucb=UCB1(), greedy=EpsilonGreedy(0.1))", numbers(LONG, 3)),
    "regression-stopped": _study(
        "dict(trick=GradientTrick(AdaGrad(Ball(1)), Square()), ridge=VovkAzouryWarmuth())",
        DriftingRegression(2),
        rounds=LONG,
        dtype=float,
        engine="xla",
    ),
    "intervals-stopped": _study(
        "FixedShare(0.5, 0.01)",
        Bernoulli(3),
        rounds=LONG,
        comparator=ol.comparators.WorstInterval(),
    ),
}


def of_study(study):
    """All its numbers and labels, for a dataset or a tree."""
    nodes = {f"{k}/": x.to_dataset() for k, x in getattr(study, "children", {}).items()}
    found = {}
    for prefix, node in (nodes or {"": study}).items():
        found |= {prefix + name: x for name, x in calls.of_study(node).items()}
    return found


def _olearn(folder, line):
    command = [sys.executable, "-m", "olearn_jax", *line.split()]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def sweep_command(folder):
    flags = "--learner Hedge --learner AdaHedge --grid eta=0.1,1 --adversary Bernoulli(3)"
    _olearn(folder, f"sweep {flags} --rounds 10 --seeds 2 --resume --out .")
    return ol.load_study(folder / "study")


def combine_command(folder, rows):
    """The last row of the table waits for its outcome."""
    forecasts, outcomes = calls.forecasts_and_outcomes()
    forecasts[:rows].assign(y=outcomes[: rows - 1]).to_csv(folder / "forecasts.csv")
    _olearn(folder, "combine forecasts.csv --target y --intervals 0.8 --state run.npz --out out")
    return of_frame(pd.read_csv(folder / "out" / "predictions.csv")[HALF - ROUNDS :])
