"""What `tensorwire serve` adds to the server: model files, version folders and worker processes."""
