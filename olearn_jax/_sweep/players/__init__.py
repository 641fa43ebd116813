"""A job's runs, cut into tiles and played in slices of rounds on XLA or on a kernel."""
