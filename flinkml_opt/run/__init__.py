"""Running a fit or a sweep of the input: the driver, the work directory, the local executor. No Beam."""
