"""The napari plugin. napari finds its widget through ``napari.yaml``."""
