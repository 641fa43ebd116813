"""A convex function is the maximum of its tangents.

Every tangent, found by `jax.grad`, lies below the function, so their maximum approaches it from
below as tangents are added. That is why the gradient trick may replace a loss by its tangent. A
function that is not convex has tangents that rise above it.
"""

import jax
import jax.numpy as jnp
import pandas as pd

FUNCTIONS = {"logistic loss": lambda a: jnp.log1p(jnp.exp(-a)), "sine": jnp.sin}


def main(counts=(3, 10, 100)):
    points, rows = jnp.linspace(-3, 3, 601), {}
    for name, function in FUNCTIONS.items():
        for count in counts:
            touching = jnp.linspace(-3, 3, count)
            values, slopes = jax.vmap(jax.value_and_grad(function))(touching)
            envelope = (values + slopes * (points[:, None] - touching)).max(1)
            gaps = function(points) - envelope
            rows[name, count] = {"most below": float(gaps.max()), "most above": float(-gaps.min())}
    return pd.DataFrame(rows).T.rename_axis(["function", "tangents"])


if __name__ == "__main__":
    print(main().round(4))
