"""Fit a short sampler to the model's own converged run: record it, choose a grid, fit weights, check, store."""
