//! Which web pages may call: CORS for the origins that are listed, and a defence against cross-site request forgery.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, HOST, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri};

use crate::protocols::common::http::Response;
use crate::transport::{Result, Status};

const ANY: &str = "*";
const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
/// Chromium keeps the answer to a preflight for no longer.
const PREFLIGHT_SECONDS: HeaderValue = HeaderValue::from_static("7200");

/// What the server's list of origins says of one request.
pub struct Cors {
    /// The value for `access-control-allow-origin`, if the request comes from a listed origin.
    allowed: Option<HeaderValue>,
    has_list: bool,
}

impl Cors {
    pub fn new(listed: &[String], headers: &HeaderMap) -> Self {
        let allowed = |origin: &HeaderValue| match listed.iter().any(|listed| listed == origin) {
            true => Some(origin.clone()),
            false => listed.iter().any(|listed| listed == ANY).then(|| HeaderValue::from_static(ANY)),
        };
        let has_list = !listed.is_empty();
        Self { allowed: has_list.then(|| allowed(headers.get(ORIGIN)?)).flatten(), has_list }
    }

    /// Refuses a request, answers a preflight, or gives None for a request that may go on to its route.
    pub fn screen<B>(&self, request: &Request<B>) -> Option<Result<Response>> {
        let headers = request.headers();
        let is_preflight = request.method() == Method::OPTIONS
            && headers.contains_key(ORIGIN)
            && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD);
        match self.allowed {
            Some(_) => is_preflight.then(|| Ok(preflight(headers))),
            None => (is_preflight || may_be_forged(request)).then(|| Err(refusal(headers.get(ORIGIN)))),
        }
    }

    /// Lets a listed origin read the reply, with all its headers.
    pub fn label(self, reply: &mut HeaderMap) {
        if let Some(allowed) = self.allowed {
            // With credentials, browsers would take "*" for a header's name.
            let names = reply.keys().map(HeaderName::as_str).filter(|name| !name.starts_with("access-control-"));
            let names = HeaderValue::try_from(names.collect::<Vec<_>>().join(", "));
            if let Some(names) = names.ok().filter(|names| !names.is_empty()) {
                reply.insert(ACCESS_CONTROL_EXPOSE_HEADERS, names);
            }
            if allowed != ANY {
                reply.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
            }
            reply.insert(ACCESS_CONTROL_ALLOW_ORIGIN, allowed);
        }
        // Also without an origin, or a cache could give this reply to a page.
        if self.has_list {
            reply.append(VARY, HeaderValue::from_static("origin"));
        }
    }
}

/// The rule of Go's `CrossOriginProtection`. A request with neither header comes from no browser.
fn may_be_forged<B>(request: &Request<B>) -> bool {
    if matches!(*request.method(), Method::GET | Method::HEAD | Method::OPTIONS) {
        return false;
    }
    let header = |name| request.headers().get(name).map(HeaderValue::as_bytes).filter(|value| !value.is_empty());
    if let Some(site) = header(FETCH_SITE) {
        return !matches!(site, b"same-origin" | b"none");
    }
    // Browsers leave that header out for plain HTTP, except to loopback.
    let Some(origin) = header(ORIGIN) else { return false };
    let origin = Uri::try_from(origin).ok().filter(|origin| origin.scheme().is_some());
    origin.as_ref().and_then(authority).is_none_or(|own| Some(own) != authority(request.uri()).or_else(|| header(HOST)))
}

fn authority(uri: &Uri) -> Option<&[u8]> {
    uri.authority().map(|authority| authority.as_str().as_bytes())
}

fn preflight(request: &HeaderMap) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    for (asked, granted) in [
        (ACCESS_CONTROL_REQUEST_METHOD, ACCESS_CONTROL_ALLOW_METHODS),
        (ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_ALLOW_HEADERS),
        // Chromium asks this before a public page calls a private address.
        (
            HeaderName::from_static("access-control-request-private-network"),
            HeaderName::from_static("access-control-allow-private-network"),
        ),
    ] {
        request.get_all(asked).iter().for_each(|value| _ = headers.append(&granted, value.clone()));
    }
    headers.insert(ACCESS_CONTROL_MAX_AGE, PREFLIGHT_SECONDS);
    response
}

/// A browser hides the reply from the page, so the log has the cause too.
fn refusal(origin: Option<&HeaderValue>) -> Status {
    let page = origin.map_or("another site".into(), |origin| {
        format!("\"{}\"", origin.as_bytes()[..origin.len().min(256)].escape_ascii())
    });
    let cause = format!("a page from {page} may not call this server; list its origin in cors= or --cors-origin");
    log::warn!("{cause}");
    Status::permission_denied(cause)
}
