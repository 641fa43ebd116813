"""`olearn sweep`."""

import io
import os
import warnings
from pathlib import Path

from typer import Context

import olearn_jax as ol
from olearn_jax._cli import options
from olearn_jax._cli.options import flag, switch
from olearn_jax._cli.studies import FOR_A_FILE, STUDIES
from olearn_jax._cli.terminal import say

_ROUNDS, _SEEDS, _CHECKPOINTS, _LINES = 2000, 16, 50, 30


@options.reading_a_table
def sweep(
    command: Context,
    study: str | None = flag(f"A ready-made study: {', '.join(STUDIES)}.", "NAME"),
    learner: list[str] | None = flag(
        "A learner, such as AdaHedge or 'fast=Hedge(eta=2)'. Repeat it.", "EXPRESSION"
    ),
    adversary: list[str] | None = flag(
        "An adversary, such as 'Bernoulli(experts=10, gap=0.1)'. Repeat it.", "EXPRESSION"
    ),
    grid: list[str] | None = flag(
        "Sweep a setting: eta=0.1,0.5,1 or eta=LOW:HIGH:COUNT; repeat it.", "FIELD=VALUES"
    ),
    losses: Path | None = flag("A table to play, with a column for each expert.", "FILE"),
    rounds: int | None = flag(f"The number of rounds; by default {_ROUNDS}, or all of a table."),
    seeds: int | None = flag(
        f"The number of seeds; by default {_SEEDS}, or 1 if nothing is random."
    ),
    comparator: str | None = flag(
        "What regret is against, such as BestExpert. Surrogate solves nothing.", "EXPRESSION"
    ),
    dtype: str | None = flag("The precision: float32, or float64 as for a table.", "TYPE"),
    engine: str = flag("What plays the runs: auto, kernel or xla.", "NAME", "auto"),
    on_nan: str = flag(
        "If a run gives NaN: raise, or mask to keep the other runs.", "NAME", "raise"
    ),
    out: Path = options.OUT,
    figure_format: options.Format = options.FORMAT,
    resume: bool = switch("--resume", "Save progress in DIR/study, and go on from what is there."),
    extend: bool = switch("--extend", "As --resume, and add to the study that is saved there."),
    prices: bool = switch("--prices", "The table holds prices, for a portfolio."),
    relatives: bool = switch("--relatives", "It holds price relatives, whatever it looks like."),
    rewards: bool = switch(
        "--rewards", "It holds rewards, and each r is played as the loss 1 - r."
    ),
    alternate: bool = switch("--alternate", "In a game, the players update in turn."),
    average: str | None = flag("A game's average play: uniform, linear or quadratic.", "NAME"),
    **_: object,
) -> None:
    """Play learners against adversaries or a table of losses, and show regret beside its bound.

    With no flags it sweeps Hedge's learning rate. It writes results.csv and regret.png.
    """
    from olearn_jax._cli import figures
    from olearn_jax._cli.expressions import Grids, by_name, parse
    from olearn_jax._cli.findings import Findings, GameFindings
    from olearn_jax._cli.outputs import SWEEP, Outputs
    from olearn_jax._cli.played_table import is_random, refuse_gaps
    from olearn_jax._engine.players import Players
    from olearn_jax._sweep.plan.arguments import Options
    from olearn_jax._sweep.playing import play_study
    from olearn_jax._sweep.store.folder import has_checkpoints

    if study is not None and study.lower() not in STUDIES:
        raise ValueError(f"unknown study {study!r}; choose from {', '.join(STUDIES)}")
    if losses is not None and adversary:
        raise ValueError("--losses and --adversary both say what to play against; give one")
    kinds = ["prices"] * prices + ["relatives"] * relatives + ["rewards"] * rewards
    if len(kinds) > 1:
        raise ValueError(f"--{kinds[0]} and --{kinds[1]} both say what the table holds; give one")
    if dtype not in (None, "float32", "float64"):
        raise ValueError(f"--dtype must be float32 or float64, not {dtype!r}")
    plan = FOR_A_FILE if losses and not study else STUDIES[(study or "rates").lower()]
    grids = Grids([*(() if learner else plan.grids), *(grid or ())])
    learners = by_name(learner or plan.learners, ol.Learner, grids)
    reading = options.given(command, options.SPELLING | options.PLACES)
    lines = _LINES - 3  # The rest are about the files.
    if losses is None:
        for name in [x for x in reading if x != "encoding"] + kinds:
            raise ValueError(f"--{name.replace('_', '-')} is about a file; give one with --losses")
        adversaries = by_name(adversary or plan.adversaries, ol.adversaries.Adversary, grids)
        rounds, seeds = _ROUNDS if rounds is None else rounds, _SEEDS if seeds is None else seeds
    else:
        table = ol.read_table(losses, **reading)
        for note in table.attrs["notes"]:
            say(note)
        lines -= len(table.attrs["notes"])
        if not all("awake" in x.reads for x in learners.values()):
            refuse_gaps(losses, table.iloc[:rounds], prices or relatives)
        if (prices or relatives) and table.iloc[:rounds].isna().any(axis=None):
            comparator = comparator or "RankedExpert(1)"  # No fixed portfolio plays every round.
        adversaries = {
            losses.name: ol.adversaries.Market(**dict.fromkeys(kinds, table))
            if prices or relatives
            else ol.adversaries.Table(table, rewards=rewards)
        }
        if seeds is None and any(is_random(x, table.shape[1]) for x in learners.values()):
            seeds = _SEEDS
    for name in grids.unused:
        hint = "; for Hedge, write 'Hedge(beta=grid([0.5, 0.9]))'" if name == "beta" else ""
        raise ValueError(
            f"--grid {name}: no learner or adversary leaves a field of that name open{hint}"
        )
    games = [isinstance(x, ol.payoffs.Payoffs) for x in adversaries.values()]
    if (is_game := any(games)) != all(games):
        raise ValueError("games and other adversaries need a sweep each; give only one kind")
    if is_game:
        turns = alternate, (average or "uniform").lower()
        learners = {name: Players((x,), *turns) for name, x in learners.items()}
    elif alternate or average:
        raise ValueError("--alternate and --average are about games, such as --study games")
    comparator = comparator or plan.comparator
    rival = None if comparator is None else parse(comparator, ol.comparators.Comparator)

    same_length = len({rounds or x.rounds for x in adversaries.values()}) == 1
    folder = out / "study" if resume or extend else None
    is_read_only = folder is not None and folder.is_dir() and not os.access(out, os.W_OK)
    outputs = None if is_read_only else Outputs(out, SWEEP, figure_format, [losses])
    # An earlier release had no checkpoints with a comparator, and its studies must resume.
    has_curves = same_length and not (rival and folder and has_checkpoints(folder) is False)
    given = rounds, seeds, _CHECKPOINTS if has_curves else None, None, rival, dtype, folder, extend
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* are masked")  # The table says so.
        played = play_study(learners, adversaries, Options(*given, engine.lower(), on_nan.lower()))
    is_surrogate = isinstance(rival, ol.comparators.Surrogate)
    findings = (GameFindings if is_game else Findings)(played, is_surrogate)
    findings.print(lines)
    if outputs is None:
        say(f"{out} is read-only, so no table or figure is written")
        return
    writers: dict = {outputs.tables[0]: findings.write}
    try:
        figure, shows_all = (figures.of_games if is_game else figures.of_sweep)(findings.against)
        figures.save(figure, figure_format, image := io.BytesIO())
        writers[outputs.figure] = lambda path: path.write_bytes(image.getvalue())
    finally:  # The runs may have taken hours.
        outputs.write(writers)
    if not shows_all:
        say(f"The figure shows the first {figures.MOST_PANELS} adversaries")
