"""Forecast combination. `combine.py` is the way in, and `run.py` has the steps of one call."""
