"""What the page and the napari widget share, independent of Gradio and Qt."""
