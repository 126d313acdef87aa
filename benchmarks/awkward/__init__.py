"""Seeded problems that fool solvers, each judged by an independent optimum."""
