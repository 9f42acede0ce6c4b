"""Files of signals or features, opened as a `Recording` and read as epochs."""
