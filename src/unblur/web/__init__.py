"""The local page of ``unblur serve``."""
