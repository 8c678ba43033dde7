"""Which problems to train on next. Nothing here reads or writes a file."""
