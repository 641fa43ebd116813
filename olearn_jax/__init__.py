"""Online learning in JAX: learners, adversaries, and regret beside its proven bound."""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from typing import TYPE_CHECKING as _TYPE_CHECKING

from olearn_jax._core.version import VERSION as _VERSION

if _TYPE_CHECKING:
    from olearn_jax import plots, stats
    from olearn_jax._analysis.conformance import check_learner
    from olearn_jax._analysis.tuning import Tuned, tune
    from olearn_jax._api import *
    from olearn_jax._forecasts.combine import Combined, combine, combine_long
    from olearn_jax._forecasts.quantiles import CombinedQuantiles, combine_quantiles
    from olearn_jax._learners.convex.optax_bridge import FromOptax, as_optax
    from olearn_jax._tables.losses import read_table

__version__ = _VERSION
# These need chex, optax or pandas, which most programs can do without.
_HOMES = {
    "check_learner": "_analysis.conformance",
    "read_table": "_tables.losses",
    **dict.fromkeys(["Tuned", "tune"], "_analysis.tuning"),
    **dict.fromkeys(["Combined", "combine", "combine_long"], "_forecasts.combine"),
    **dict.fromkeys(["CombinedQuantiles", "combine_quantiles"], "_forecasts.quantiles"),
    **dict.fromkeys(["FromOptax", "as_optax"], "_learners.convex.optax_bridge"),
}


def __getattr__(name: str) -> object:
    """Nothing is imported until it is used, so `olearn --help` need not wait for JAX."""
    if name == "__all__":
        return sorted([*_import_module(f"{__name__}._api").__all__, *_HOMES])
    if name.isidentifier() and not name.startswith("_"):
        # Threads that import JAX by different routes break it. Here they wait for the first.
        api = _import_module(f"{__name__}._api")
        if _find_spec(f"{__name__}.{name}"):
            return _import_module(f"{__name__}.{name}")
        if name in _HOMES or name in api.__all__:
            home = _import_module(f"{__name__}.{_HOMES.get(name, '_api')}")
            return globals().setdefault(name, getattr(home, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_import_module(__name__).__all__})
