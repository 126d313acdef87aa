"""The forms that columns take: one class for each kind of term, and the grammar of `--terms`."""
