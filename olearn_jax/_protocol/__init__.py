"""The learner protocol. Read `learner.py` first, and then `rounds.py`, which plays one round."""
