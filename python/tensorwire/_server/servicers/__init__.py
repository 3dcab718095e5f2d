"""grpcio's servicers on our server. Only this package of the server imports grpcio."""
