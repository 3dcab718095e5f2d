"""Servicers on our server, whether they were written for grpcio or for `tensorwire.grpc`."""
