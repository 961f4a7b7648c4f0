"""Training the prior. Nothing here imports the command-line libraries."""
