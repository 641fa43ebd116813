"""Many games."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from olearn_jax._core.grid import Grid
from olearn_jax._core.module import Path, fill_grids, grids
from olearn_jax._engine.records import Asked
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep.plan import arguments
from olearn_jax._sweep.plan.arguments import Options
from olearn_jax._sweep.playing import playing
from olearn_jax.adversaries import Adversary
from olearn_jax.comparators import Comparator

if TYPE_CHECKING:
    import xarray


def sweep(
    learner: Learner | Mapping[str, Learner],
    adversary: Adversary | Any,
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
            the last round, and with curves also "expert_regret_curve".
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
            Also if the true regret cannot be had, and the message then names the cure.
        NotImplementedError: If the engine is "kernel", and it lacks an operation, which is named.
    """
    options = Options(
        rounds, checkpoints, record, comparator, dtype, folder, extend, engine, on_nan
    )
    with playing(options) as study:
        study.plan(learner, adversary, seeds)
        study.require_room(is_crossed=True)
        return study.saved(study.play().dataset())


def compare(
    learners: Mapping[str, Learner],
    adversary: Adversary | Any,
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
) -> "xarray.DataTree":
    """Sweep each learner over its own grids, against the same adversaries and seeds.

    It takes the arguments of `sweep`. `ol.stats` and `ol.plots` take its result, and `load_study`
    opens it from its `folder`.

    Returns:
        A tree with a child for each learner, which holds the dataset of `sweep` for that learner.
    """
    options = Options(
        rounds, checkpoints, record, comparator, dtype, folder, extend, engine, on_nan
    )
    with playing(options) as study:
        _require_names(learners)
        learners, sides = arguments.learners_in(learners), arguments.adversaries_in(adversary)
        study.plan(_apart(learners, sides), adversary, seeds)
        study.require_room(is_crossed=False)
        return study.saved(study.play().tree(learners))


def _require_names(learners: Any) -> None:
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


def _apart(learners: Mapping[str, Learner], adversaries: Any) -> dict[str, Learner]:
    """A grid's name ties it to the adversary's grids, but not to those of another learner."""
    modules = adversaries.values() if isinstance(adversaries, Mapping) else [adversaries]
    kept = {None, *(grid.name for _, grid, _ in grids(tuple(modules)))}

    def renamed(label: str, learner: Learner) -> Learner:
        def own(_: Path, grid: Grid) -> Grid:
            return (
                grid
                if grid.name in kept
                else dataclasses.replace(grid, name=f"{label}.{grid.name}")
            )

        return fill_grids(learner, own, check=False)

    return {label: renamed(label, learner) for label, learner in learners.items()}
