"""Many games."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, DTypeLike

from olearn_jax._engine.records import Asked
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep.plan.arguments import Options
from olearn_jax._sweep.playing import play_study
from olearn_jax.adversaries import Adversary
from olearn_jax.comparators import Comparator

if TYPE_CHECKING:
    import xarray

Opponents = Adversary | ArrayLike | Mapping[str, Adversary | ArrayLike]


def sweep(
    learner: Learner | Mapping[str, Learner],
    adversary: Opponents,
    *,
    rounds: int | None = None,
    seeds: int | Sequence[int] | None = None,
    checkpoints: int | Sequence[int] | None = None,
    record: Asked = None,
    comparator: Comparator | None = None,
    dtype: DTypeLike | None = None,
    folder: str | os.PathLike | None = None,
    extend: bool = False,
    engine: str = "auto",
    on_nan: str = "raise",
) -> "xarray.Dataset":
    """Play every learner, at every setting, against every adversary and seed.

    Each `ol.grid` becomes an axis, and so do dicts and `seeds`. A learner that lacks an axis runs
    once and is broadcast along it; where learners have grids of their own, use `compare`. The runs
    use all cores, devices and JAX processes.

    Args:
        learner: A learner, or a dict of them by name.
        adversary: A table of shape (T, K), tables of shape (N, T, K), an adversary, or a dict of
            these by name.
        rounds: How many rounds to play; by default, all of a table.
        seeds: How many seeds, from 0, or which. Seed s gives the game of `run(..., seed=s)`.
        checkpoints: How many evenly spaced rounds, or which rounds, counted from 1, to report at.
        record: What `run` can record, for each checkpoint's round, or for every round if there are
            no checkpoints. "regret" and "bound" give the curves. "expert_regret" gives that after
            the last round, and with curves also "expert_regret_curve". Each leaf of a pytree is a
            variable, such as "actions.w". `ol.metrics` alone ask for no checkpoints.
        comparator: One from `ol.comparators`, to measure regret against in place of the default,
            which is the best expert or, under `GradientTrick`, the best mixture or point. It is
            solved once for each sequence. At a checkpoint, the regret is against its best for the
            rounds so far. `Surrogate()` solves nothing.
        dtype: float32 or float64. By default that of the tables, and otherwise JAX's default.
        folder: Where to save the work, every 30 seconds and at Ctrl-C. The same call then resumes
            from there, and `load_study` opens the finished study.
        extend: Whether this call may add learners, adversaries, settings or seeds to the study in
            `folder`. Give the old ones too; only the new runs are played.
        engine: "kernel" plays each run in a native loop, and "xla" in `vmap` of `scan`. They agree
            to rounding, and a seed gives the same draws on both. "auto" takes XLA only for what
            the kernel lacks or would run more slowly. It sends a small sweep from a GPU to the
            CPU, unless `jax.default_device` has chosen a device.
        on_nan: With "mask", a run that gives a NaN has NaN for its results from that round on, and
            a warning counts such runs. The variable "bad_round" has that round, or 0.

    Returns:
        A dataset with "loss", "regret", "expected_regret", "bound", "valid", "tightest_bound" and
        "in_expectation", as in `Result` and `Bound`, and the coordinate "comparator". With
        checkpoints, the first six also come as "regret_curve" and so on, along the axis "round".
        If a learner has a "surrogate_regret", as under `GradientTrick`, so have all, with a curve.
        The attribute "engine" says what ran: "kernel", "xla" or "mixed", and "platform" where this
        call ran. The attribute "reasons" says, a line each, why some bounds are not valid.

    Raises:
        ValueError: If a run gives a NaN that is not masked. The message names the run and round.
            Also if the true regret cannot be had, and the message then names the cure. A model's
            regret is then NaN instead, and the attribute "reasons" says why.
        NotImplementedError: If the engine is "kernel", and it lacks an operation, which is named.
    """
    options = Options(
        rounds, seeds, checkpoints, record, comparator, dtype, folder, extend, engine, on_nan
    )
    return play_study(learner, adversary, options, "dataset").as_dataset()


def compare(
    learners: Mapping[str, Learner], adversary: Opponents, **options: Any
) -> "xarray.DataTree":
    """Sweep each learner over its own grids, against the same adversaries and seeds.

    It takes the keyword arguments of `sweep`. `ol.stats` and `ol.plots` take its result, and
    `load_study` opens it from its `folder`.

    Returns:
        A tree with a child for each learner, which holds the dataset of `sweep` for that learner.
    """
    if not isinstance(learners, Mapping):
        raise TypeError(
            'ol.compare takes a dict of learners by name, such as {"hedge": ol.Hedge()}; '
            "for one learner, use ol.sweep"
        )
    for name in learners:
        if not isinstance(name, str) or "/" in name or name in ("", ".", ".."):
            raise ValueError(
                f"a learner cannot be named {name!r}: in a tree, a name is text with no slash"
            )
    for name in options.keys() - Options._fields:
        raise TypeError(f"ol.compare has no argument {name!r}; it has {', '.join(Options._fields)}")
    return play_study(learners, adversary, Options(**options), "tree").as_tree()
