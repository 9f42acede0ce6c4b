"""A trained network as a file for other runtimes, and what it costs there."""
