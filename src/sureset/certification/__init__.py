"""Rules that accept rows at a certified risk, and their proofs."""
