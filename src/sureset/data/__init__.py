"""Users' tables: the formats of their files, and the schema of their columns."""
