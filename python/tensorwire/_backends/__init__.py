"""Back ends: the runtimes that load and run model files. `backend.py` has the interface, and `registry.py` the list."""
