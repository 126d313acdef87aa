"""Metrics from sums that merge, and the gate that compares two models by them."""
