"""What an input is, and how arrays, torch data sets and files are read as that."""
