"""Options, array conventions and numerical helpers shared by all other packages."""
