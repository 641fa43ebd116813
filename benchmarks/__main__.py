import argparse
import os
import platform

import jax

from benchmarks import bandits, comparators, front_ends, growth, peers, scans, sweeps, times
from benchmarks.measure import print_rows

SECTIONS = {
    "study": times.study,
    "rates": sweeps.rates,
    "avx2": sweeps.avx2,
    "seeds": sweeps.seeds,
    "learners": sweeps.learners,
    "scans": scans.scans,
    "experts": times.experts,
    "others": times.others,
    "peers": peers.peers,
    "olmar": peers.olmar,
    "bandits": bandits.bandits,
    "single": peers.single_runs,
    "growth": growth.growth,
    "combine": growth.combining,
    "long": growth.long_tables,
    "search": front_ends.search,
    "checkpoints": comparators.checkpoints,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - SECTIONS.keys():
        parser.error(f"unknown section {unknown.pop()}")
    device = jax.devices()[0].device_kind
    print(f"JAX {jax.__version__} on {device}, {os.cpu_count()} cores, {platform.machine()}")
    for name in names:
        print(f"\n{name}: {SECTIONS[name].__doc__}\n", flush=True)
        print_rows(list(SECTIONS[name]()))
