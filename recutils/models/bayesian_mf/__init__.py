"""Bayesian matrix factorization. Start at ``estimator.py``."""
