//! The page at `/docs`. It is the same for every server, and so needs no token: its script asks `/models`.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, VARY, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue};
use ring::digest::{SHA256, digest};

use crate::protocols::common::Host;
use crate::protocols::common::http::{Response, Target, with_headers};
use crate::transport::{Body, Result};

/// The HTML, and a policy that lets it run nothing but its own script and style.
static PAGE: LazyLock<(String, String)> = LazyLock::new(|| {
    // A browser hashes the text with LF, and git may check it out with CRLF.
    let [style, script] = [include_str!("page.css"), include_str!("page.js")].map(|text| text.replace('\r', ""));
    let html = include_str!("page.html").replace("{style}", &style).replace("{script}", &script);
    let [style, script] = [style, script].map(|text| STANDARD.encode(digest(&SHA256, text.as_bytes())));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    );
    (html, policy)
});

pub fn is_from_browser(headers: &HeaderMap, _: &[u8]) -> bool {
    headers.get(ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"))
}

pub fn page(_: &Host, _: &Target) -> Result<Response> {
    let (html, policy) = &*PAGE;
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, policy),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-cache"),
        (VARY, "accept"),
    ];
    let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(with_headers(Body::new([html.as_str().into()]), headers))
}
