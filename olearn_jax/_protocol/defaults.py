"""The settings that a reduction fills in: a loss's "learning_rate" or "span", or a "horizon"."""

from dataclasses import Field

from olearn_jax._core.module import Path, Scalar, fields, unchecked_replace, value_at, with_leaves
from olearn_jax._protocol.learner import Learner

SOURCES = "span", "learning_rate", "horizon"


def fields_for(learner: Learner, source: str) -> list[Path]:
    """The fields that can take such a value, and those of the learners that it `passes_on` to."""
    own = [x.name for x in fields(learner) if _source_of(learner, x) == source]
    paths: list[Path] = [(name,) for name in own if _accepts_default(learner, name)]
    for spec in fields(learner) if source in getattr(learner, "passes_on", ()) else ():
        value = getattr(learner, spec.name)
        places = [(str(n),) for n in range(len(value))] if type(value) is tuple else [()]
        for at in (at for at in places if isinstance(value_at(value, at), Learner)):
            paths += [(spec.name, *at, *path) for path in fields_for(value_at(value, at), source)]
    return paths


def open_fields(learner: Learner, source: str) -> list[Path]:
    """Those that the user has left out."""
    return [path for path in fields_for(learner, source) if value_at(learner, path) is None]


def with_default(learner: Learner, source: str, value: Scalar) -> Learner:
    return with_leaves(learner, dict.fromkeys(open_fields(learner, source), value))


def _source_of(learner: Learner, spec: Field) -> str | None:
    may_vary = getattr(learner, "horizon_may_vary", False)
    is_fixed = spec.name in vars(learner)["_static"] and not may_vary
    return "horizon" if spec.name == "horizon" and not is_fixed else spec.metadata.get("from_loss")


def _accepts_default(learner: Learner, name: str) -> bool:
    """Not if the other settings rule it out, as Hedge's `eta` does its `span`."""
    try:
        unchecked_replace(learner, **{name: 1.0}).check()
    except ValueError:
        return False
    return True
