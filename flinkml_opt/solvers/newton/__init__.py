"""The solver of `Trainer`: Newton's method, on as much of the Hessian as is worth its time."""
