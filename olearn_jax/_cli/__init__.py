"""The `olearn` command. Its commands import what they need when they run, so that help is quick."""

import atexit
import gc
import io
import os
import sys
import warnings
from pathlib import Path

from typer import Exit, Option, Typer

from olearn_jax._cli.audit import audit
from olearn_jax._cli.combine import combine
from olearn_jax._cli.sweep import sweep
from olearn_jax._core.version import VERSION
from olearn_jax._tables.writing import printable

app = Typer(
    help="Online learning: compare learners' regret with its proven bound, or combine forecasts.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (sweep, combine, audit):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"olearn {VERSION}")
        raise Exit


@app.callback()
def _options(
    version: bool = Option(False, "--version", help="Print the version.", callback=_print_version),
) -> None:
    pass


def main() -> None:
    _set_up_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal may lack a name's letters.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(prog_name="olearn")
    except (ValueError, TypeError, OSError, MemoryError, NotImplementedError) as error:
        print(f"olearn: {printable(error)}", file=sys.stderr)
        sys.exit(1)


def _show_warning(message: object, *place: object, **more: object) -> None:
    print(f"olearn: warning: {printable(message)}", file=sys.stderr)


def _set_up_process() -> None:
    """JAX keeps its compiled programs, and the collector leaves its millions of objects alone."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(caches / "olearn_jax"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    gc.set_threshold(200_000, 50, 100)
    atexit.register(gc.freeze)
    sys.setswitchinterval(5e-4)  # LLVM's thread often needs Python's lock for a moment.
