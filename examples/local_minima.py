"""Every local minimum of a convex function is global.

Gradient descent, which finds a local minimum, ends at the same value from every start if the
function is convex. On a function with two valleys the value depends on the start, and
`ol.curvature.convexity` refutes its convexity.
"""

import jax
import pandas as pd

import olearn_jax as ol

FUNCTIONS = {
    "one valley": lambda a, tilt: a**4 + a**2 + tilt * a,
    "two valleys": lambda a, tilt: a**4 - 2 * a**2 + tilt * a,
}


def local_minimum(function, start, tilt):
    slope = jax.grad(function)
    return function(jax.lax.fori_loop(0, 500, lambda _, a: a - 0.02 * slope(a, tilt), start), tilt)


def main(starts=(-1.5, -0.5, 0.5, 1.5), tilt=0.5):
    rows = {}
    for name, function in FUNCTIONS.items():
        rows[name] = {"convex": ol.curvature.convexity(function, ol.sets.Box(-2, 2), [tilt]).holds}
        rows[name] |= {f"from {x}": float(local_minimum(function, x, tilt)) for x in starts}
    return pd.DataFrame.from_dict(rows, orient="index")


if __name__ == "__main__":
    print(main())
