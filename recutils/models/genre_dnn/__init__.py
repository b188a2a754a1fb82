"""The genre-preference network. Start at ``estimator.py``."""
