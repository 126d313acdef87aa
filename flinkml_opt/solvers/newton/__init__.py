"""The solver of `Trainer`: Newton, proximal Newton and L-BFGS, as one step on a share of the Hessian.

docs/solvers.md names the methods, and has a table of the words that these modules use.
"""
