"""Handwritten digits as a contextual bandit, from UCI by way of `pip install scikit-learn`.

A learner names a digit, and is told only whether it was right. Its regret counts its mistakes.
"""

from sklearn.datasets import load_digits

import olearn_jax as ol


def main(seeds=16):
    pixels, digits = load_digits(return_X_y=True)
    table = ol.adversaries.Classification(pixels / 16, digits)
    regressor = ol.VovkAzouryWarmuth()
    learners = {}
    for gamma, beta, epsilon in (300, 1.0, 0.1), (3000, 0.3, 0.01):  # More exploration, then less.
        learners[f"SquareCB, gamma {gamma}"] = ol.bandits.SquareCB(regressor, gamma)
        learners[f"LinUCB, beta {beta}"] = ol.bandits.LinUCB(beta=beta)
        greedy = ol.bandits.ContextualEpsilonGreedy(regressor, epsilon)
        learners[f"greedy, epsilon {epsilon}"] = greedy
    tree = ol.compare(learners, table, seeds=seeds, checkpoints=50)
    ax = ol.plots.regret_over_time(tree, bounds=False, confidence=0.95)
    ax.figure.savefig("digits.png", dpi=130)
    return tree


if __name__ == "__main__":
    print(ol.stats.summary(main())[["regret", "regret_low", "regret_high"]])
