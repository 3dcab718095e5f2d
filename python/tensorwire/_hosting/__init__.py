"""What `tensorwire serve` adds to the server: model files, config files, repositories and worker processes."""
