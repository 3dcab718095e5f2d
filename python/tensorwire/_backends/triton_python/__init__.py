"""Triton's Python back end. `backend` and `handler` run in the server, and `instance` and `utils` in its workers."""
