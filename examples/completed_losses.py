"""The specialist algorithm is the Aggregating Algorithm on completed losses.

In each round, charge every sleeping expert the mix loss that the specialist algorithm paid. The
plain Aggregating Algorithm on that completed table pays the same in every round, so its bound ln K
/ eta carries over, and a sleeper gains no regret.
"""

import numpy as np
import pandas as pd

import olearn_jax as ol


def main():
    asleep = np.nan
    losses = np.array([[0, np.log(2), asleep], [asleep, np.log(4), 0], [0, asleep, np.inf]])
    specialists = ol.run(ol.Specialists(ol.AggregatingAlgorithm()), losses, record="losses")
    paid = specialists.history["losses"]

    completed = np.where(np.isnan(losses), paid[:, None], losses)
    plain = ol.run(ol.AggregatingAlgorithm(), completed, record="losses")
    columns = {"specialists": paid, "completed": plain.history["losses"]}
    return pd.DataFrame(columns, pd.RangeIndex(1, 4, name="round"))


if __name__ == "__main__":
    print(main())
