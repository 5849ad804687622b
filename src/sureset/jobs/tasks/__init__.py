"""What each kind of model counts in a table, and what it says of the counts."""
