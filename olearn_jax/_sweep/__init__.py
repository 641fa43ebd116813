"""Many games. `sweep.py` is the way in, and `playing.py` takes a study through these steps.

1. `plan` checks the arguments, and turns grids into axes and jobs.
2. `players` cuts a job into tiles, and plays one on XLA or on a kernel.
3. `workers` spreads the tiles over threads and processes.
4. `store` saves them in the study's folder, and resumes from it.
5. `results` turns the jobs' reports into a labelled study.
"""
