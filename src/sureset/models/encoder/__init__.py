"""Pretrained sentence encoders, which turn prose into vectors. They need the extra `text`."""
