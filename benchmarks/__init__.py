"""Timings against peer libraries. `make bench` runs each module that defines `run_benchmark`."""
