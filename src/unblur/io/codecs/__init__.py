"""One module or package per file format, imported only when that format is used.

An image codec defines:

- ``read(path, format_name) -> list[ImageData]``, in stored orientation;
- ``write(file, images, path)``, where ``file`` is open and ``path`` is only the final name;
- ``read_provenance(path) -> str | None``, if the format has metadata. It may raise on corrupt or
  truncated input, but never returns a record for it.
"""
