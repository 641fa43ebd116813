"""From the jobs' reports to a labelled study, with its true regrets and its warnings."""
