"""ASGI apps that are mounted on a server."""
