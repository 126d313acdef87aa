"""From the bytes of files to columns."""
