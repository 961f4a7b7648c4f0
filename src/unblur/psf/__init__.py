"""Point spread functions: parametric models, geometry and loading."""
