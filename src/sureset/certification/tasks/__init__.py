"""The tasks that a rule can serve. Each proposes an answer and a confidence for a row."""
