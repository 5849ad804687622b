"""The schema: how columns are read, screened and encoded."""
