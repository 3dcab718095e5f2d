"""The embedded server: its models, their calls and their workers."""

from .. import _rpc as _rpc  # Refuses a build without the feature `server`.
