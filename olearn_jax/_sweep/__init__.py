"""Many games. `sweep.py` is the way in: `axes.py` makes jobs, and `tiles.py` cuts them up."""
