"""Which rows people see, what they said, and what that verifies about the table in hand."""
