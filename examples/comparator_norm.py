"""Regret and bound against the comparator's norm, for the absolute loss on all of R^5.

Gradient descent is good only near the norm that its learning rate suits. Coin betting and FreeGrad
are not tuned, and their bounds follow the comparator (Mhammedi and Koolen 2020).
"""

import numpy as np
from matplotlib import pyplot

import olearn_jax as ol


def main(rounds=4000):
    random, norms, reals = np.random.default_rng(0), np.geomspace(0.01, 1000, 11), ol.sets.Reals()
    features = random.normal(size=(rounds, 5))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    # Each table is fitted exactly by one point, whose norm is known.
    outcomes = ol.grid(np.outer(norms, features.sum(1) / 5**0.5), name="table")
    rules = {
        "OGD, tuned to norm 1": ol.GradientDescent(reals, eta=rounds**-0.5),
        "coin betting": ol.CoinBetting(reals),
        "FreeGrad": ol.FreeGrad(reals),
    }
    learners = {name: ol.GradientTrick(x, ol.losses.Absolute()) for name, x in rules.items()}
    study = ol.sweep(learners, ol.adversaries.Table(outcomes, features=features))

    figure, ax = pyplot.subplots(figsize=(7, 4.2), layout="constrained")
    for name in rules:
        (line,) = ax.loglog(norms, study["regret"].sel(learner=name), "o-", label=name)
        ax.loglog(norms, study["bound"].sel(learner=name), "--", color=line.get_color())
    ax.set(xlabel="norm of the comparator", ylabel="regret (solid) and bound (dashed)")
    ax.legend(frameon=False)
    figure.savefig("comparator_norm.png", dpi=130)
    return study.assign_coords(norm=("table", norms))


if __name__ == "__main__":
    print(main().to_dataframe()[["norm", "regret", "bound", "valid"]].round(2))
