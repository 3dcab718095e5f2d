//! What went wrong with TLS, and what to do about it.

use std::error::Error as StdError;
use std::{io, iter};

use tokio_rustls::rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};

const ADD_EXTENSIONS: &str = "make it again with a subjectAltName: add `-extfile <(echo subjectAltName=DNS:NAME)` to \
    `openssl x509 -req`, or `-addext subjectAltName=DNS:NAME` to `openssl req -x509`";

/// For a client, if `error` or a cause of it comes from TLS.
pub fn in_words(error: &(dyn StdError + 'static)) -> Option<String> {
    // The source of an `io::Error` is not the error inside it, but the source of that.
    let causes = iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    });
    let error = causes.filter_map(|cause| cause.downcast_ref::<Error>()).next()?;
    let words = match error {
        Error::InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature) => {
            "the server's certificate was not signed by an authority that this client trusts; give that authority's \
             certificate as ca (root_certificates, for a gRPC channel), or the server's own if it is self-signed"
        }
        Error::InvalidCertificate(Certificate::Other(other)) if other.to_string().contains("CaUsedAsEndEntity") => {
            "the server's certificate is self-signed, or that of an authority; to trust it, give it as ca"
        }
        Error::InvalidCertificate(fault) if lacks_extensions(fault) => {
            &format!("the server's certificate has no extensions; {ADD_EXTENSIONS}")
        }
        Error::InvalidCertificate(Certificate::NotValidForNameContext { presented, .. }) if presented.is_empty() => {
            &format!(
                "the server's certificate is for another name, or has none; give it as server_name, or {ADD_EXTENSIONS}"
            )
        }
        Error::InvalidCertificate(Certificate::NotValidForName | Certificate::NotValidForNameContext { .. }) => {
            "the server's certificate is for another name; connect by that name, or give it as server_name \
             (grpc.ssl_target_name_override, for a gRPC channel)"
        }
        Error::InvalidCertificate(Certificate::Expired | Certificate::ExpiredContext { .. }) => {
            "the server's certificate has expired"
        }
        Error::InvalidCertificate(Certificate::NotValidYet | Certificate::NotValidYetContext { .. }) => {
            "the server's certificate is not valid yet; check both clocks"
        }
        Error::InvalidCertificate(_) => "the server's certificate cannot be used",
        Error::AlertReceived(Alert::CertificateRequired) => "the server wants a client certificate; give cert and key",
        Error::AlertReceived(Alert::CertificateExpired) => "the server says that this client's certificate has expired",
        Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::DecryptError,
        ) => "the server does not trust this client's certificate",
        Error::AlertReceived(Alert::NoApplicationProtocol) => {
            "the server does not offer this version of HTTP; try the other transport"
        }
        Error::InvalidMessage(_) => "the server does not speak TLS on this port; connect without it",
        _ => "the two sides could not agree on TLS",
    };
    Some(format!("{words} ({error})"))
}

/// A server without TLS may hang up on a handshake without a word.
pub fn of_handshake(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
            io::Error::other("the server hung up during the handshake; perhaps it does not speak TLS on this port")
        }
        _ => error,
    }
}

/// For a server's log.
pub fn of_client(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(fault)) if lacks_extensions(fault) => {
            io::Error::other(format!("the client's certificate has no extensions; {ADD_EXTENSIONS}"))
        }
        _ => error,
    }
}

/// webpki reads only X.509 version 3, and OpenSSL writes version 1 where there are no extensions.
fn lacks_extensions(fault: &Certificate) -> bool {
    matches!(fault, Certificate::Other(other) if other.to_string().contains("UnsupportedCertVersion"))
}
