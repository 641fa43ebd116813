"""What a user waits for, compilation included."""

import time

import olearn_jax as ol
from benchmarks.sweeps import Rows


def search() -> Rows:
    """ol.worst_case at its default budget. The targets for Hedge are exact over 0/1 losses."""
    cases = {
        "Hedge, K = 2, T = 100": (ol.Hedge(horizon=100), 2, 100, 5.550906),
        "Hedge, K = 3, T = 40": (ol.Hedge(horizon=40), 3, 40, 4.429962),
        "Follow the Leader, K = 2, T = 100": (ol.FollowTheLeader(), 2, 100, 49.75),
    }
    for case, (learner, experts, rounds, target) in cases.items():
        start = time.perf_counter()
        regret = ol.worst_case(learner, experts=experts, rounds=rounds).regret
        seconds = time.perf_counter() - start
        yield {"case": case, "seconds": seconds, "regret": f"{regret:.5f}", "target": str(target)}
