"""Gradio's default theme, with local fonts and a text contrast of at least 4.5:1 (WCAG AA)."""

from typing import Any

import gradio as gr

# Each colour, for the light and the dark scheme.
COLOURS = {
    "body_text_color_subdued": ("*neutral_600", "*neutral_300"),
    "block_label_text_color": ("*neutral_600", "*neutral_200"),
    "block_title_text_color": ("*neutral_600", "*neutral_200"),
    "input_placeholder_color": ("*neutral_500", "*neutral_400"),
    "button_primary_background_fill": ("*primary_700", "*primary_700"),
    "button_primary_background_fill_hover": ("*primary_800", "*primary_800"),
}


def make_theme() -> Any:
    theme = gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"])
    for name, (light, dark) in COLOURS.items():
        theme.set(**{name: light, f"{name}_dark": dark})
    return theme
