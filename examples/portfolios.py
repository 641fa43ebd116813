"""Final wealth on your files, as in `portfolios.py --prices FILE...`, or on five simulations."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import olearn_jax as ol


def main(*words):
    shocks = np.random.default_rng(0).normal(0, 0.02, (1001, 10))
    shares = 0, 0.02, 0.05, 0.1, 0.2  # Of each move, so much is undone on the next day.
    simulated = {f"{x:.0%} reversion": np.exp(shocks[1:] - x * shocks[:-1]) for x in shares}
    kinds, markets = [x[2:] for x in words if x in ("--prices", "--relatives")], {}
    for path in (x for x in words if x[2:] not in kinds):
        table = ol.read_table(path)  # A message may name a flag, which goes here as a keyword.
        print(path, *table.attrs["notes"], sep="\n  ")
        markets[path] = ol.adversaries.Market(**dict.fromkeys(kinds, table)) if kinds else table
    markets = markets or simulated
    learners = [ol.BuyAndHold(), ol.PAMR(), ol.OLMAR(), ol.RMR(), ol.Anticor(30, shortest=2)]
    figure, final = plt.figure(figsize=(2.2 * len(markets) + 2, 3.2), layout="constrained"), {}
    axes = figure.subplots(1, len(markets), sharey=not words, squeeze=False)[0]
    for ax, (name, table) in zip(axes, markets.items(), strict=True):
        runs = {type(x).__name__: ol.run(x, table, record="losses") for x in learners}
        wealth = np.exp(-pd.DataFrame({k: x.history["losses"] for k, x in runs.items()}).cumsum())
        wealth.plot(ax=ax, logy=True, legend=ax is axes[0], xlabel="day", ylabel="wealth")
        ax.set_title(name, parse_math=False)
        final[name] = wealth.iloc[-1]
    figure.savefig("portfolios.png", dpi=130)
    return pd.DataFrame(final)


if __name__ == "__main__":
    print(main(*sys.argv[1:]).to_string(float_format="{:.5g}".format))
