"""The forward model: blur operators and the inverse problem built on them."""
