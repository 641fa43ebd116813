"""Handwritten digits as a contextual bandit, from UCI by way of `pip install scikit-learn`.

A learner names a digit, and is told only whether it was right. Its regret counts its mistakes.
All three fit a ridge regression for each digit, and see the same shuffles at five settings each.
"""

from matplotlib import pyplot
from sklearn.datasets import load_digits

import olearn_jax as ol


def main(seeds=16):
    pixels, digits = load_digits(return_X_y=True)
    table, ridge = ol.adversaries.Classification(pixels / 16, digits), ol.VovkAzouryWarmuth()
    epsilons = ol.grid([0.001, 0.003, 0.01, 0.03, 0.1])
    learners = {
        "SquareCB": ol.bandits.SquareCB(ridge, gamma=ol.grid([300, 1e3, 3e3, 1e4, 3e4])),
        "LinUCB": ol.bandits.LinUCB(beta=ol.grid([0.01, 0.03, 0.1, 0.3, 1])),
        "epsilon-greedy": ol.bandits.ContextualEpsilonGreedy(ridge, epsilons),
    }
    tree = ol.compare(learners, table, seeds=seeds)

    figure, axes = pyplot.subplots(1, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
    for ax, name in zip(axes, learners, strict=True):
        ol.plots.regret_by_setting(tree[name].to_dataset(), confidence=0.95, ax=ax)
        ax.set(title=name, ylabel="", ylim=(240, 410))
        ax.get_legend().remove()
    axes[0].set_ylabel(f"mistakes in {len(digits):,} rounds")
    figure.savefig("digits.png", dpi=130)
    return tree


if __name__ == "__main__":
    for name, study in main().items():
        print(name, study["regret"].mean("seed").to_series().to_string(), sep="\n")
