"""Fitting, answering and comparing: the estimators and the predictor."""
