"""Who is calling, in the words of grpcio's `auth_context`."""

import ssl
from collections.abc import Container

from ..._native.rpc import Rpc


def auth_context(rpc: Rpc) -> dict[str, list[bytes]]:
    if not rpc.is_secure:
        return {"transport_security_type": [b"insecure"], "security_level": [b"TSI_SECURITY_NONE"]}
    properties = {"transport_security_type": [b"ssl"], "security_level": [b"TSI_PRIVACY_AND_INTEGRITY"]}
    if certificate := rpc.certificate:
        properties["x509_pem_cert"] = [ssl.DER_cert_to_PEM_cert(certificate).encode()]
        for key, name in rpc.certificate_names():
            properties.setdefault(key, []).append(name)
        # A SPIFFE identity is a certificate's only URI.
        if len(uris := properties.get("peer_uri", [])) == 1 and uris[0].startswith(b"spiffe://"):
            properties["peer_spiffe_id"] = uris
    return properties


def identity_key(properties: Container[str]) -> str | None:
    return next((key for key in ("x509_subject_alternative_name", "x509_common_name") if key in properties), None)
