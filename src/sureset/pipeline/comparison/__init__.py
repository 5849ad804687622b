"""`compare`: scores tried against each other, over repeated splits or folds."""
