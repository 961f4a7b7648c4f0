"""Metadata blocks that several formats embed, and the removal of their previews."""
