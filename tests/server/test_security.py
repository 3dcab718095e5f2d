"""TLS and tokens."""

import datetime
import ipaddress
import select
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorwire as tw
from asgi.support import http_only, reply
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from server.support import (
    METHODS,
    SERVICES,
    X,
    assert_arrays,
    double,
    every_protocol,
    fails,
    fetch,
    grpc_call,
    run_python,
    serving,
    steady_load,
)


class Identity:
    def __init__(self, name, issuer=None, days=1):
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        signer, now = issuer or self, datetime.datetime.now(datetime.UTC)
        day, public = datetime.timedelta(1), self.private.public_key()
        builder = x509.CertificateBuilder(
            signer.name, self.name, public, x509.random_serial_number(), now - day, now + days * day
        )
        hosts = [x509.DNSName("model.test"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        extension = x509.SubjectAlternativeName(hosts) if issuer else x509.BasicConstraints(True, None)
        pem = serialization.Encoding.PEM
        self.cert = builder.add_extension(extension, not issuer).sign(signer.private, hashes.SHA256()).public_bytes(pem)
        self.key = self.private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


CA, OTHER_CA = Identity("authority"), Identity("other authority")
SERVER, CLIENT, STRANGER = Identity("server", CA), Identity("client", CA), Identity("stranger", OTHER_CA)


def tls(identity=None, ca=CA, **more):
    return tw.Tls(cert=identity and identity.cert, key=identity and identity.key, ca=ca and ca.cert, **more)


def test_tls_serves_our_client_grpcio_and_https(serve, connect, stack):
    server, x = serve(double, {"tls": tls(SERVER, None)}), np.arange(500_000.0)
    for settings in (tls(), tls(server_name="model.test")):
        assert_arrays(connect(server, tls=settings).predict({"x": x}), {"y": x * 2})
    channel = stack.enter_context(grpc.secure_channel(server.address, grpc.ssl_channel_credentials(CA.cert)))
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=CA.cert.decode())
    assert fetch(server, "/v1/models/m:predict", {"inputs": {"x": 2}}, tls=context).json == {"outputs": 4}
    server.mount("/app", http_only(lambda scope, receive, send: reply(send, scope["scheme"])))
    assert fetch(server, "/app", tls=context).json == "https"
    for settings, text in [
        (tls(ca=OTHER_CA), "certificate"),
        (True, "certificate"),
        (tls(server_name="a.test"), "name"),
    ]:
        with fails("UNAVAILABLE", text):
            connect(server, tls=settings).predict({"x": X})


def test_a_mismatch_of_tls_and_plaintext_is_explained(serve, connect):
    server = serve(double, {"tls": tls(SERVER, None)})
    for transport in ("grpc", "http"):
        with pytest.raises(tw.RpcError, match="speaks TLS"):
            connect(server, "kserve", transport=transport).predict({"x": X}, model="m")
    with fails("UNAVAILABLE"):
        grpc_call(server, "tfserving", "Predict")
    assert "this port speaks TLS" in fetch(server, "/v2").json["error"]
    assert connect(server, "kserve", transport="http", tls=tls()).predict({"x": X})
    with fails("UNAVAILABLE", "does not speak TLS"):
        connect(serve(), tls=tls()).predict({"x": X})


def test_a_self_signed_certificate_is_trusted_as_ca_and_nothing_else_with_it(serve, connect):
    """Each is marked as an authority, and has only a common name, as `openssl req -x509` makes it."""
    own, twin, expired = Identity("localhost"), Identity("localhost"), Identity("localhost", days=-0.5)
    server = serve(double, {"tls": tls(own, own)})
    assert connect(server, tls=tls(own, own, server_name="localhost")).predict({"x": X})
    for settings, text in [
        (tls(own, own), "for another name"),
        (tls(own, twin, server_name="localhost"), "give it as ca"),
        (tls(twin, own, server_name="localhost"), "does not trust this client"),
    ]:
        with fails("UNAVAILABLE", text):
            connect(server, tls=settings).predict({"x": X})
    with fails("UNAVAILABLE", "has expired"):
        connect(serve(options={"tls": tls(expired, None)}), tls=tls(ca=expired, server_name="localhost")).predict({})


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_certificate_without_extensions_serves_and_our_client_says_how_to_mend_it(serve, connect, tmp_path):
    (tmp_path / "names").write_text("subjectAltName=DNS:localhost")
    sign = "x509 -req -in csr -CA ca -CAkey ca.key -set_serial 1"
    for command in (
        "req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca -subj /CN=authority",
        "req -newkey rsa:2048 -nodes -keyout key -out csr -subj /CN=localhost",
        f"{sign} -out plain",
        f"{sign} -out mended -extfile names",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    plain, mended, key, ca = (tmp_path / name for name in ("plain", "mended", "key", "ca"))
    server, trusting = serve(double, {"tls": tw.Tls(cert=plain, key=key)}), tw.Tls(ca=ca, server_name="localhost")
    credentials = grpc.ssl_channel_credentials(ca.read_bytes())
    with grpc.secure_channel(server.address, credentials, [("grpc.ssl_target_name_override", "localhost")]) as channel:
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60).status == 1
    with fails("UNAVAILABLE", "-extfile .*subjectAltName=DNS:"):
        connect(server, tls=trusting).predict({"x": X})
    assert connect(serve(options={"tls": tw.Tls(cert=mended, key=key)}), tls=trusting).predict({"x": X})
    with pytest.raises(ValueError, match="not the private key"):
        serve(options={"tls": tw.Tls(cert=plain, key=tmp_path / "ca.key")})


def test_certificates_are_read_again_when_their_files_change(serve, connect, tmp_path):
    cert, key, ca = tmp_path / "cert", tmp_path / "key", tmp_path / "ca"
    for file, contents in [(cert, SERVER.cert), (key, SERVER.key), (ca, CA.cert)]:
        file.write_bytes(contents)
    server = serve(double, {"tls": tw.Tls(cert=cert, key=key)})
    early, late = connect(server, tls=tls()), connect(server, tls=tw.Tls(ca=ca))
    assert early.predict({"x": X})
    with steady_load(lambda: early.predict({"x": X})):
        cert.write_bytes(STRANGER.cert)
        assert connect(server, tls=tls()).predict({"x": X}), "the old pair serves until the key has followed"
        key.write_bytes(STRANGER.key)
        with fails("UNAVAILABLE", "not signed by an authority"):
            late.predict({"x": X})
        ca.write_bytes(OTHER_CA.cert)
        assert late.predict({"x": X})
    assert early.predict({"x": X})


def test_mutual_tls_admits_only_signed_clients(serve, connect):
    server = serve(double, {"tls": tls(SERVER)})
    assert connect(server, tls=tls(CLIENT)).predict({"x": X})
    for identity, text in [(None, "wants a client certificate"), (STRANGER, "does not trust this client")]:
        with fails("UNAVAILABLE", text):
            connect(server, tls=tls(identity)).predict({"x": X})


def test_a_refused_client_that_goes_on_writing_still_reads_why(serve):
    host, port = serve(double, {"tls": tls(SERVER)}).address.split(":")
    context = ssl.create_default_context(cadata=CA.cert.decode())
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # From Python 3.13 on, it wants key identifiers.
    with context.wrap_socket(socket.create_connection((host, port), 30), server_hostname=host) as peer:
        select.select([peer], [], [], 30)
        for _ in range(100):
            peer.sendall(bytes(1000))
        with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
            peer.recv(1)


def test_our_client_does_mutual_tls_with_grpcio(connect, stack):
    method = {"Predict": grpc.unary_unary_rpc_method_handler(lambda *_: tw.tfserving.encode_response({"y": X}))}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(SERVICES["tfserving"], method)])
    port = server.add_secure_port(
        "127.0.0.1:0", grpc.ssl_server_credentials([(SERVER.key, SERVER.cert)], CA.cert, True)
    )
    server.start()
    stack.callback(server.stop, 0)
    assert_arrays(connect(f"127.0.0.1:{port}", tls=tls(CLIENT)).predict({}), {"y": X})


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        (tw.Tls(), "needs cert and key"),
        (tw.Tls(cert=SERVER.cert), "together"),
        (tw.Tls(cert=SERVER.key, key=SERVER.key), "cert holds no PEM certificate"),
        (tw.Tls(cert=SERVER.cert, key=SERVER.cert), "key holds no"),
        (tw.Tls(cert=SERVER.cert, key=CLIENT.key), "(?i)key"),
        (tw.Tls(cert=SERVER.cert, key=SERVER.key, ca=b""), "ca holds no"),
    ],
    ids=range(6),
)
def test_bad_tls_settings_are_refused_by_cause(serve, settings, text):
    with pytest.raises(ValueError, match=text):
        serve(options={"tls": settings})
    assert "PRIVATE" not in repr(tls(SERVER))


@every_protocol
def test_a_token_guards_each_grpc_protocol(serve, connect, protocol):
    server = serve(double, {"token": ["old", "new\n"]})
    for token in ("old", "new"):
        assert connect(server, protocol, token=token).predict({"x": X})
    for metadata in ([], [("authorization", "Bearer ol")], [("authorization", "old")], [("authorization", "Bearer ")]):
        with fails("UNAUTHENTICATED"):
            grpc_call(server, protocol, METHODS[protocol], metadata=metadata)


def test_a_token_guards_everything_but_the_probes(serve, stack):
    server = serve(double, {"token": "secret"})
    for protocol, method in [("tfserving", "GetModelMetadata"), ("mmdeploy", "Init"), ("kserve", "ModelMetadata")]:
        with fails("UNAUTHENTICATED"):
            grpc_call(server, protocol, method)
    channel = stack.enter_context(grpc.insecure_channel(server.address))
    with fails("UNAUTHENTICATED"):
        ProtoReflectionDescriptorDatabase(channel).get_services()
    gets = ["/metrics", "/v1/models/m", "/v1/models/m/metadata", "/v2", "/v2/models/m", "/v2/models/m/ready"]
    posts = ["/score", "/v1/models/m:predict", "/v2/models/m/infer"]
    for path, body in [(path, None) for path in gets] + [(path, "{}") for path in posts]:
        assert fetch(server, path, body).status == 401
        assert fetch(server, path, body, {"Authorization": "bearer  secret"}).status != 401

    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    assert grpc_call(server, "kserve", "ServerReady").ready
    assert {fetch(server, path).status for path in ("/", "/v2/health/live", "/v2/health/ready")} == {200}


def test_only_the_probes_answer_past_an_interceptor_unless_there_is_a_token(serve):
    class Refuse(grpc.ServerInterceptor):
        def intercept_service(self, continuation, details):
            return grpc.unary_unary_rpc_method_handler(lambda _, call: call.abort(grpc.StatusCode.ABORTED, "no"))

    server = serve(None, {"interceptors": [Refuse()]})
    calls = [("tfserving", "Predict"), ("mmdeploy", "Init"), ("kserve", "ServerMetadata"), ("kserve", "ModelInfer")]
    for protocol, method in calls:
        with fails("PERMISSION_DENIED", "interceptors.* a token or client certificates"):
            grpc_call(server, protocol, method)
    with grpc.insecure_channel(server.address) as channel:
        with fails("PERMISSION_DENIED"):
            ProtoReflectionDescriptorDatabase(channel).get_services()
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60).status
    for path, body in [("/metrics", None), ("/v2", None), ("/v1/models/m/metadata", None), ("/score", "{}")]:
        assert fetch(server, path, body).status == 403
    assert fetch(server, "/v2/health/live").status == 200
    server = serve(None, {"interceptors": [Refuse()], "token": "secret"})
    assert fetch(server, "/metrics", headers={"authorization": "Bearer secret"}).status == 200


@pytest.mark.parametrize("token", ["", " \n", [], "a b"])
def test_an_empty_token_never_turns_the_check_off(token):
    with pytest.raises(ValueError, match="token"):
        tw.Server(token=token)


def test_the_commands_take_files_as_windows_saves_them(tmp_path):
    files = {"ca": CA.cert, "cert": SERVER.cert, "key": SERVER.key, "token": b"secret\n"}
    for name, contents in files.items():
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + contents.replace(b"\n", b"\r\n"))
    np.save(tmp_path / "x.npy", X)
    flags = ["--tls-ca=ca", "--tls-cert=cert", "--tls-key=key", "--token-file=token"]
    with serving("copy:copy", "--port=0", *flags, cwd=tmp_path) as server:
        predict = ["-m", "tensorwire", "predict", server.address, "x.npy"]
        assert run_python(*predict, *flags, cwd=tmp_path).stdout.startswith("x: float32[2, 3]")
        assert "UNAUTHENTICATED" in run_python(*predict, *flags[:3], cwd=tmp_path).stderr
