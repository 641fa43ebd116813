"""Final wealth on your CSV files of price relatives, or with no arguments on five simulations."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import olearn_jax as ol


def read(path):
    table = pd.read_csv(path).rename(columns=lambda name: name.strip().lower())
    if "date" in table and not pd.to_datetime(table.pop("date")).is_monotonic_increasing:
        sys.exit(f"{path}: each row must have a date, and the oldest must come first")
    medians = table.apply(pd.to_numeric, errors="coerce").median()
    for name in table.columns[~medians.between(0.8, 1.2)]:
        sys.exit(f"{path}: {name!r} is not named date, and is no column of price relatives")
    return table


def main(paths=()):
    shocks = np.random.default_rng(0).normal(0, 0.02, (1001, 10))
    shares = 0, 0.02, 0.05, 0.1, 0.2  # Of each move, so much is undone on the next day.
    simulated = {f"{x:.0%} reversion": np.exp(shocks[1:] - x * shocks[:-1]) for x in shares}
    markets = {path: read(path) for path in paths} or simulated
    learners = [ol.BuyAndHold(), ol.PAMR(), ol.OLMAR(), ol.RMR(), ol.Anticor(30, shortest=2)]
    figure, final = plt.figure(figsize=(2.6 * len(markets), 3.2), layout="constrained"), {}
    for place, (name, table) in enumerate(markets.items(), 1):
        runs = {type(x).__name__: ol.run(x, table, record="losses") for x in learners}
        wealth = np.exp(-pd.DataFrame({k: x.history["losses"] for k, x in runs.items()}).cumsum())
        ax = figure.add_subplot(1, len(markets), place, title=name, xlabel="day")
        wealth.plot(ax=ax, logy=True, legend=place == len(markets), ylabel="wealth" * (place == 1))
        final[name] = wealth.iloc[-1]
    figure.savefig("portfolios.png", dpi=130)
    return pd.DataFrame(final)


if __name__ == "__main__":
    print(main(sys.argv[1:]).to_string(float_format="{:.5g}".format))
