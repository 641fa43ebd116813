"""The assumptions of the theorems. Each is a bit, so that a traced run can say which failed."""

import enum


class Assumption(enum.IntEnum):
    """Saved tiles hold these numbers, so a new one goes at the end."""

    failure: str

    def __new__(cls, bit: int, failure: str) -> "Assumption":
        member = int.__new__(cls, 1 << bit)
        member._value_, member.failure = 1 << bit, failure
        return member

    THEOREM = 0, "there is no theorem for this learner and comparator"
    OTHER = 1, "the run broke an assumption that the learner's `bound` states"
    ON_TIME = 2, "an outcome arrived late, or an expert was admitted during the run"
    FINITE = 3, "a loss was infinite"
    UNIT_RANGE = 4, "the losses were not in [0, 1]; use ol.Rescaled"
    UNIT_SPAN = 5, "the losses of a round were more than 1 apart; use ol.Rescaled"
    GIVEN_RANGE = 6, "a loss was outside the range that Rescaled was given"
    FALLING_RATES = 7, "the learning rate rose"
    LIPSCHITZ = 8, "a gradient was longer than `lipschitz`"
    CONVEX = (
        9,
        "the loss is not convex, or is a model's and its best point was not solved; to vouch for "
        "your own function, give ol.losses.Custom(fn, convex=True)",
    )
    CURVED = 10, "the loss lacks the strong convexity or exp-concavity that the learner assumes"
    RATE_FITS_LOSS = 11, "the learning rate is above the loss's exp-concavity or mixability"
    IN_DOMAIN = 12, "some advice or an outcome was outside the loss's domain"
    KEPT_PROMISE = (
        13,
        "an action lost more than the inner learner paid, so the loss lacks the convexity or the "
        "constant that it claims, or the precision is too low",
    )
    PRECISION = 14, "the numbers are too large or too small for this precision; use float64"
    CONDITIONING = (
        15,
        "the features are too nearly collinear for this precision; subtract each one's mean, or "
        "use float64",
    )
    SAME_SETTINGS = 16, "the run was continued with other settings"
    NO_NAN = 17, "a round gave a NaN"
    EXPERTS_ONLY = 18, "the theorem is against single experts, and this comparator mixes them"
    OWN_DOMAIN = 19, "the comparator's point is outside the learner's domain"
    SURROGATE = 20, "this comparator does better than any that the theorem covers"
    ANY_MEMBER = 21, "no member of the pool has a valid bound"
    EVERY_EPOCH = 22, "the bound of an earlier epoch was not valid"
    ABOVE_TANGENTS = (
        23,
        "the loss is not convex, or a test found it below its tangents; to vouch for your own "
        "function, give ol.losses.Custom(fn, convex=True)",
    )
    UNRECORDED = 24, "an assumption failed in a run that was saved without the reason"
    BANDIT_RANGE = 25, "some arm's loss was not in [0, 1]; use ol.Rescaled"
    INDEPENDENT = 26, "the theorem needs independent losses with known means, as from Arms"
    HORIZON = 27, "the game was longer than `horizon`, or that is below the number of arms"
    LINEAR = 28, "the theorem needs LinearArms, with its radius and noise within the learner's"
    BETS = 29, "the losses of a round were too far apart; use ol.Rescaled, or give `lipschitz`"
    FORTUNE = 30, "a fortune was won and lost, whose rounding swamps the loss; raise `lipschitz`"


# Where one of these fails, the regret that is computed online may be below the true regret.
OF_THE_REGRET = Assumption.ABOVE_TANGENTS | Assumption.CURVED | Assumption.CONDITIONING


def in_words(failed: int) -> str:
    if failed & Assumption.THEOREM:
        return Assumption.THEOREM.failure
    return "; ".join(x.failure for x in Assumption if failed & x)
