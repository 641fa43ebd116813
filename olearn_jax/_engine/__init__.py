"""One game. `run.py` is the way in, and `match.py` plays a round for every loop, a sweep's too."""
