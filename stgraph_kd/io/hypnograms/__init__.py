"""Files of stage labels, read as a `Hypnogram`."""
