"""Tables whose log tells their live files. Their own libraries read the log, and our workers the files."""
