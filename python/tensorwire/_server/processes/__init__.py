"""Worker processes, for a handler that holds the GIL."""
