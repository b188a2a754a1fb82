"""Experiments too slow for a chapter. Each writes tables in recutils/book/results/."""
