"""The threads and processes that share the tiles, their progress, and how they are stopped."""
