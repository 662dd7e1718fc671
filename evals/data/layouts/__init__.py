"""Common layouts of data files. Each one, if it fits a table, sets the table's inputs and labels."""
