"""The chapters' experiments. ``scripts/sweeps`` runs them in full, and stores their tables."""
