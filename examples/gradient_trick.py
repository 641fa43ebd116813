"""The gradient trick's gain and its cost.

It competes with the best mixture, which here is far better than the best expert. In return its
bound grows like sqrt(T), where the mixable loss would have given a constant. The bound is
about the surrogate regret, that of the loss's tangents, which is above the true one.
"""

import olearn_jax as ol


def main(rounds=10_000, seeds=16):
    square = ol.losses.Square(0, 1)
    learners = {
        "mixable": ol.Mixable(ol.AggregatingAlgorithm(), square),
        "gradient trick": ol.GradientTrick(ol.AdaHedge(), square),
    }
    study = ol.sweep(learners, ol.adversaries.NoisyAdvice(10), rounds=rounds, seeds=seeds)
    return study[["loss", "regret", "surrogate_regret", "bound"]].mean("seed").to_dataframe()


if __name__ == "__main__":
    print(main())
