"""The files that earlier releases stored. See `record.py`."""

import pathlib

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures"
