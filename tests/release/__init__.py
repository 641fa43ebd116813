"""What the release 4046409 returned and stored. See `record.py`."""

import pathlib

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures" / "4046409"
