"""The models of `tensorwire serve`: scanning folders, choosing versions, and hot reload."""
