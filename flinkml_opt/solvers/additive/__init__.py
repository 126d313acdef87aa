"""Additive models: terms that are chosen, and a penalty that is learnt for each. See docs/auto.md."""
