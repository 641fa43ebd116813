import argparse
import os
import platform

import jax

from benchmarks import front_ends, growth, peers, release, sweeps
from olearn_jax._cli.terminal import print_table

SECTIONS = {
    "study": release.study,
    "rates": sweeps.rates,
    "seeds": sweeps.seeds,
    "learners": sweeps.learners,
    "experts": release.experts,
    "others": release.others,
    "accelerator": sweeps.accelerator,
    "peers": peers.peers,
    "single": peers.single_runs,
    "growth": growth.growth,
    "combine": growth.combining,
    "search": front_ends.search,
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
        if rows := list(SECTIONS[name]()):
            header = list(dict.fromkeys(key for row in rows for key in row))
            shown = [[row.get(key, "") for key in header] for row in rows]
            print_table(
                header,
                [[float(f"{x:.3g}") if isinstance(x, float) else x for x in row] for row in shown],
            )
