"""Who is calling, in the words of grpcio's `auth_context`."""

from collections.abc import Container

from ..._native.rpc import Rpc


def auth_context(rpc: Rpc) -> dict[str, list[bytes]]:
    return {"transport_security_type": [b"insecure"], "security_level": [b"TSI_SECURITY_NONE"]}


def identity_key(properties: Container[str]) -> str | None:
    return next((key for key in ("x509_subject_alternative_name", "x509_common_name") if key in properties), None)
