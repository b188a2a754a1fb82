"""Optimized inner loops. A student can skip them: each is tested against a plain reference."""

PADDING = 0  # the token index that stands for no word
