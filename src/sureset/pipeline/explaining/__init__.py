"""What moved each row's answer: Shapley values of its columns, and the words of its prose."""
