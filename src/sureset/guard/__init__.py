"""What normal input looks like, judged without labels."""
