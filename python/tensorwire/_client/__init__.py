"""The clients."""

from .. import _rpc as _rpc  # Refuses a build without the feature `server`.
