"""Applying a model to files."""
