"""Table readers and the table writer."""
