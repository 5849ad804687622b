"""How often answers are wrong: evaluation, estimates, certification and monitoring."""
