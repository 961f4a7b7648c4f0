"""The paper's experiment: every method on the same degraded images."""
