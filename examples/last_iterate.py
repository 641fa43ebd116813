"""The average play of a zero-sum game converges. Whether the last one does depends on the rule.

Both players use one learner, on random games of 10 actions each. Hedge spirals outwards, and the
optimistic rules settle. Predictive regret matching+ settles in most games, but not in all.
"""

import numpy as np
from matplotlib import pyplot

import olearn_jax as ol


def main(rounds=10_000, seeds=64):
    learners = {
        "Hedge": ol.Hedge(0.1),
        "optimistic Hedge": ol.OptimisticHedge(0.5),
        "optimistic descent": ol.OptimisticGradientDescent(ol.sets.Simplex(), 0.1),
        "predictive RM+": ol.RegretMatching(plus=True, predictive=True),
    }
    games, checkpoints = ol.payoffs.RandomZeroSum(10, 10), np.geomspace(1, rounds, 50).astype(int)
    study = ol.self_play(
        learners, games, rounds=rounds, seeds=seeds, checkpoints=checkpoints, dtype="float64"
    )

    figure, axes = pyplot.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
    for ax, of, title in zip(axes, ("gap", "last_gap"), ("average play", "last play"), strict=True):
        ol.plots.regret_over_time(study, of=of, confidence=0.95, ax=ax)
        ax.set(title=title, yscale="log", ylim=(1e-5, 3), ylabel="duality gap")
    figure.savefig("last_iterate.png", dpi=130)
    return study


if __name__ == "__main__":
    print(main()[["gap", "gap_bound", "last_gap"]].median("seed").to_pandas())
