"""What a sweep is asked to play: its checked arguments, its axes and its jobs."""
