"""Forecast combination. `combine.py` is the way in, and `pipeline.py` has the steps of one call."""
