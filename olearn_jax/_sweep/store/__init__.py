"""A study's folder: saving, loading, resuming and extending."""
