"""The built-in model: a random forest that scikit-learn trains and plain arrays run."""
