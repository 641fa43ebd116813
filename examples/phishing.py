"""Online logistic regression on the Phishing table, from UCI by way of `pip install river`.

Each learner is tuned on half of the shuffles, and its true regret is reported on the other half.
"""

import numpy as np
import optax
import pandas as pd
from river.datasets import Phishing

import olearn_jax as ol


def main(seeds=40):
    rows, labels = zip(*Phishing(), strict=True)
    features = 2 * pd.DataFrame(rows).to_numpy(float) - 1
    table = ol.adversaries.Table(2.0 * np.array(labels) - 1, features=features, shuffle=True)
    box, rates = ol.sets.Box(-4, 4), ol.grid(np.geomspace(0.01, 10, 13))
    rules = {
        "OGD": ol.GradientDescent(box, eta=rates),
        "OGD with decay": ol.GradientDescent(box, ol.schedules.InverseSqrt(rates)),
        "FTRL": ol.FollowTheRegularisedLeader(box, eta=ol.schedules.InverseSqrt(rates)),
        "AdaGrad": ol.AdaGrad(box, diagonal=True, scale=rates),
        "Adam": ol.FromOptax(box, optax.adam, eta=rates),
        "ONS": ol.OnlineNewtonStep(box, 10.0, lipschitz=ol.grid(np.geomspace(0.001, 1, 13))),
    }
    learners = {name: ol.GradientTrick(x, ol.losses.Logistic()) for name, x in rules.items()}
    tree = ol.compare(learners, table, seeds=seeds, checkpoints=50)
    ax = ol.plots.regret_over_time(tree, bounds=False, confidence=0.95)
    ax.figure.savefig("phishing.png", dpi=130)
    return tree


if __name__ == "__main__":
    print(ol.stats.summary(main()).drop(columns="bound").to_latex())
