"""Simulators of ratings and reviews, with known ground truth."""
