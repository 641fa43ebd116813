"""`olearn audit`."""

from functools import partial
from pathlib import Path

from typer import Exit, Option

import olearn_jax as ol
from olearn_jax._cli import options
from olearn_jax._cli.terminal import say

REFUTED = 3


def audit(
    learner: str = Option(help="The learner, such as 'Hedge(eta=1)'.", metavar="EXPRESSION"),
    bound: str | None = Option(
        None,
        help="The claim, in T, K, the best expert's loss L and the learner's settings, such as "
        "'eta * L + ln(K) / eta'. On a convex set it may use d, and the comparator's norm r. "
        "By default, the learner's own bound.",
        metavar="FORMULA",
    ),
    experts: int = Option(
        2, "--experts", "--dimension", help="The number of experts, or of coordinates."
    ),
    rounds: int = Option(50, help="The longest sequence to try."),
    anytime: bool = Option(True, help="Test the claim after every round, or only the last."),
    budget: int | None = Option(None, help="About how many rounds to play."),
    seed: int = Option(0, help="The seed of the search."),
    out: Path = options.OUT,
    figure_format: options.Format = options.FORMAT,
) -> None:
    """Search for losses in [0, 1], or gradients of length at most 1, that break a bound.

    Writes losses.csv and sequence.png. The exit status is 3 if the bound is refuted.
    """
    import pandas as pd
    from matplotlib.figure import Figure

    from olearn_jax import plots
    from olearn_jax._analysis.search import DEFAULT_BUDGET
    from olearn_jax._cli.expressions import parse
    from olearn_jax._cli.figures import save
    from olearn_jax._cli.formulas import parse_claim
    from olearn_jax._cli.outputs import AUDIT, Outputs
    from olearn_jax._tables.writing import write_csv

    player = parse(learner, ol.Learner)
    claim = None if bound is None else parse_claim(bound, player)
    outputs = Outputs(out, AUDIT, figure_format)
    is_on_points = player.feedback == "gradient"
    size = {"dimension" if is_on_points else "experts": experts}
    budget = DEFAULT_BUDGET if budget is None else budget
    found = ol.audit(
        player, claim, **size, rounds=rounds, anytime=anytime, budget=budget, seed=seed
    )
    say(found)

    names = [f"{'coordinate' if is_on_points else 'expert'} {k + 1}" for k in range(experts)]
    table = partial(write_csv, pd.DataFrame(found.losses, columns=names), index=False)
    figure = Figure(figsize=(7, 5), layout="constrained")
    plots.sequence(found, axes=figure.subplots(2, sharex=True, height_ratios=(1, 2)))
    outputs.write({outputs.tables[0]: table, outputs.figure: partial(save, figure, figure_format)})
    if found.refuted:
        raise Exit(REFUTED)
