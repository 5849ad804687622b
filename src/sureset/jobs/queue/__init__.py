"""Rows that wait for people: the file that they fill in, and the source behind the page."""
