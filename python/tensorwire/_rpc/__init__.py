"""What the server and the clients share."""

from .. import _native

if not hasattr(_native, "rpc"):
    raise ImportError(
        "this tensorwire was built without the cargo feature 'server', which the server and the clients need; "
        "install a build with the default features"
    )
