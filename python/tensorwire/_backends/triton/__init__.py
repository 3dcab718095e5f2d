"""Loading a model under Triton's rules. `backend.py` has the interface, and `registry.py` the list."""
