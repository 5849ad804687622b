"""The model file: a zip of one JSON manifest and plain arrays. See docs/reference/model-file.md."""
