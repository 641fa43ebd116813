"""The package as a whole: its layers, its public names and what importing it does."""

import ast
import graphlib
import pathlib
import subprocess
import sys

import olearn_jax as ol

PACKAGE = pathlib.Path(ol.__file__).parent
LAYERS = [
    {"_core"},
    {"_kernel"},
    {"sets", "curvature", "losses", "families", "schedules", "against"},
    {"_protocol"},
    {"_learners", "bandits", "adversaries", "comparators", "payoffs", "metrics"},
    {"_engine"},
    {"_sweep"},
    {"_analysis"},
    {"_tables", "_forecasts", "plots", "stats", "_cli", "_api", "__init__", "__main__"},
]


def test_imports_run_one_way():
    level = {name: index for index, names in enumerate(LAYERS) for name in names}
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(PACKAGE).with_suffix("").parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in (f"{prefix}{x.name}.__init__".split(".") for x in node.names):
                if parts[0] == "olearn_jax":
                    assert level.get(parts[1], len(LAYERS) - 1) <= level[home], (path, parts)
                    assert not (home in ("_engine", "_sweep") and parts[1] == "_learners"), path


def test_the_modules_for_forecasts_import_in_no_circle():
    """Imports inside a function or under TYPE_CHECKING count too."""
    uses = {}
    for path in (PACKAGE / "_forecasts").glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
        names = (f"{node.module}.{x.name}".split(".") for node in imports for x in node.names)
        uses[path.stem] = {x[2] for x in names if x[:2] == ["olearn_jax", "_forecasts"]}
    order = list(graphlib.TopologicalSorter(uses).static_order())
    assert order.index("run") < order.index("view") < order.index("wide") < order.index("combine")


def test_only_the_listed_names_are_public():
    assert {name for name in dir(ol) if not name.startswith("_")} - {"plots", "stats"} == set(
        ol.__all__
    )


def test_threads_may_be_the_first_to_use_names_at_once():
    script = """
import sys, olearn_jax as ol
from concurrent.futures import ThreadPoolExecutor
assert not hasattr(ol, "_repr_html_") and "jax" not in sys.modules
sys.setswitchinterval(1e-4)
names = "Hedge losses sets adversaries comparators bandits curvature against".split()
list(ThreadPoolExecutor(len(names)).map(lambda name: getattr(ol, name), names))
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0


def test_importing_loads_no_front_end_and_changes_nothing():
    script = """
import sys, jax
before = dict(jax.config.values)
import olearn_jax as ol
ol.Mixable(ol.AggregatingAlgorithm(), ol.losses.Square(0, 1)), ol.Hedge(ol.grid([1, 2]))
assert not {"pandas", "xarray", "matplotlib", "typer", "optax", "chex"} & sys.modules.keys()
ol.FromOptax, ol.tune
assert before.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 2)  # This raises once a backend has started.
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_help_loads_no_large_library():
    script = """
import contextlib, sys
from olearn_jax._cli import main
for command in ([], ["sweep"], ["combine"], ["audit"]):
    sys.argv = ["olearn", *command, "--help"]
    with contextlib.suppress(SystemExit):
        main()
assert not {"jax", "numpy", "pandas"} & sys.modules.keys()
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (shown.returncode, shown.stdout.count("Usage: olearn")) == (0, 4), shown.stderr
