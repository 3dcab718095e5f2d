//! The names in a client's certificate.

use std::net::IpAddr;

use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

/// Each name, under the key that gRPC's authentication context has for it. None if the certificate cannot be read.
pub fn names_in(certificate: &[u8]) -> Option<Vec<(&'static str, Vec<u8>)>> {
    let certificate = Certificate::from_der(certificate).ok()?.tbs_certificate;
    let mut attributes = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    let mut names = vec![("x509_subject", certificate.subject.to_string().into_bytes())];
    names.extend(common_name.map(|name| ("x509_common_name", name.value.value().to_vec())));
    let alternatives = certificate.get::<SubjectAltName>().ok()?.map(|(_, alternatives)| alternatives.0);
    for (key, name) in alternatives.iter().flatten().filter_map(alternative) {
        names.extend([("x509_subject_alternative_name", name.clone().into_bytes()), (key, name.into_bytes())]);
    }
    Some(names)
}

fn alternative(name: &GeneralName) -> Option<(&'static str, String)> {
    Some(match name {
        GeneralName::DnsName(name) => ("peer_dns", name.to_string()),
        GeneralName::UniformResourceIdentifier(name) => ("peer_uri", name.to_string()),
        GeneralName::Rfc822Name(name) => ("peer_email", name.to_string()),
        GeneralName::IpAddress(address) => {
            let short = <[u8; 4]>::try_from(address.as_bytes()).map(IpAddr::from);
            ("peer_ip", short.or_else(|_| <[u8; 16]>::try_from(address.as_bytes()).map(IpAddr::from)).ok()?.to_string())
        }
        _ => return None,
    })
}
