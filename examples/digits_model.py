"""Multiclass logistic regression on the digits that come with `pip install scikit-learn`."""

import numpy as np
import optax
from sklearn.datasets import load_digits

import olearn_jax as ol


def loss(params, batch):
    logits = batch[0] @ params["w"] + params["b"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()


def main(seeds=16):
    pixels, labels = load_digits(return_X_y=True)
    pixels, is_test = np.float32(pixels / 16), np.arange(len(labels)) % 7 < 2
    train, test = ((pixels[rows], labels[rows]) for rows in (~is_test, is_test))
    start = {"w": np.zeros((64, 10)), "b": np.zeros(10)}
    reals, rates = ol.sets.Reals(), ol.grid(np.geomspace(0.003, 10, 8))
    tuned = {"SGD": optax.sgd, "Adam": optax.adam, "AdaGrad": optax.adagrad}
    rules = {name: ol.FromOptax(reals, optimiser, rates) for name, optimiser in tuned.items()}
    rules |= {"FreeGrad": ol.FreeGrad(reals), "coin betting": ol.CoinBetting(reals)}
    tree = ol.compare(
        {name: ol.GradientTrick(rule, loss, params=start) for name, rule in rules.items()},
        ol.adversaries.Dataset(train, batch=16, epochs=20),
        seeds=seeds,
        checkpoints=20,
        record={"test loss": lambda round: loss(round.action, test)},
        comparator=ol.comparators.Surrogate(),  # The digits are separable, so no point is best.
    )
    ax = ol.plots.regret_over_time(tree, of="test loss", confidence=0.95)
    ax.set(ylim=(0.08, 2), yscale="log")
    ax.figure.savefig("digits_model.png", dpi=130)
    return tree


if __name__ == "__main__":
    print(ol.stats.summary(main(), of="test loss"))
