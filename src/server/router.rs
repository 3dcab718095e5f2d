//! All that a server serves, and the way from a path to its endpoint.

use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use percent_encoding::percent_decode_str;
use tokio::sync::Semaphore;

use super::mounts::Mounts;
use super::servicers::ServicerMethod;
use crate::codec::Version;
use crate::protocols::common::http::Target;
use crate::protocols::common::{Access, Endpoints, Host, Method, Route};
use crate::protocols::{self, Protocol, standard};
use crate::transport::{Budget, Lease, Limit, Result, Status, WINDOW_BYTES};

const GUARDED: &str = "this server has interceptors, which see only calls to servicers, so its built-in methods and routes \
    are off, apart from the probes; to turn them on, give the server a token or client certificates (tls with ca), or \
    serve them from a second server without interceptors";

/// An endpoint, and its protocol unless it is a standard one.
pub type Owned<T> = (T, Option<&'static Protocol>);

pub struct Router {
    pub host: Arc<Host>,
    /// What the connections hold beside the host's budget: headers, and requests that are sent ahead.
    pub buffers: Arc<Budget>,
    /// Set if nothing built in is served; with the permits for calls, if those are limited.
    pub only_servicers: OnceLock<Option<Arc<Semaphore>>>,
    pub catalog: Arc<standard::Catalog>,
    /// By path. The empty path stands for all that nothing else serves.
    pub servicers: RwLock<foldhash::HashMap<String, ServicerMethod>>,
    pub mounts: Mounts,
    methods: foldhash::HashMap<String, Owned<Method>>,
    /// The routes of each path.
    routes: Vec<Vec<Owned<Route>>>,
}

impl Router {
    pub fn new(host: Arc<Host>) -> Self {
        let bytes = (host.config.max_inflight_bytes / 2).max(2 * WINDOW_BYTES as usize);
        let buffers = Budget::new(Limit { bytes, option: "the connections' buffers, half of max_inflight_bytes" });
        let mut router = Self::empty(host, buffers);
        router.add(standard::endpoints(&router.catalog), None);
        for protocol in protocols::ALL {
            let endpoints = (protocol.endpoints)();
            let services = endpoints.methods.iter().filter_map(|method| method.path.split('/').nth(1));
            router.catalog.add_bundled(services, crate::schema::descriptors(protocol.name).unwrap_or_default());
            router.add(endpoints, Some(protocol));
        }
        router.methods.retain(|_, _| router.host.config.serves_grpc);
        router.routes.retain(|_| router.host.config.serves_http);
        router
    }

    /// For a port that monitoring may reach, and that must give it nothing else.
    pub fn only_metrics(&self) -> Self {
        let mut router = Self::empty(self.host.clone(), self.buffers.clone());
        router.add(Endpoints { methods: Vec::new(), routes: standard::metrics_routes() }, None);
        router
    }

    fn empty(host: Arc<Host>, buffers: Arc<Budget>) -> Self {
        let (only_servicers, catalog, servicers, mounts, methods, routes) = Default::default();
        Self { host, buffers, only_servicers, catalog, servicers, mounts, methods, routes }
    }

    fn add(&mut self, Endpoints { methods, routes }: Endpoints, protocol: Option<&'static Protocol>) {
        self.methods.extend(methods.into_iter().map(|method| (method.path.clone(), (method, protocol))));
        for route in routes {
            match self.routes.iter_mut().find(|sharing| sharing[0].0.path == route.path) {
                Some(sharing) => sharing.push((route, protocol)),
                None => self.routes.push(vec![(route, protocol)]),
            }
        }
    }

    /// Checks a request to a built-in method or route, and gives the limit on its message and an empty lease.
    pub fn admit(&self, access: Access, headers: &http::HeaderMap) -> Result<(Limit, Lease)> {
        if self.host.config.probes_only && access != Access::Probe {
            return Err(Status::permission_denied(GUARDED));
        }
        access.admit(&self.host, headers)
    }

    pub fn serves_only_servicers(&self) -> bool {
        self.only_servicers.get().is_some()
    }

    /// It wins over a built-in method of the same path.
    pub fn servicer_method(&self, path: &str) -> Option<ServicerMethod> {
        let servicers = self.servicers.read();
        servicers.get(path).or_else(|| servicers.get("").filter(|_| self.method(path).is_none())).cloned()
    }

    /// Whether some stream of requests may go unread for as long as its servicer or application likes.
    pub fn may_leave_requests_unread(&self) -> bool {
        !self.mounts.is_empty() || self.servicers.read().values().any(|method| method.streams_requests)
    }

    pub fn method(&self, path: &str) -> Option<&Owned<Method>> {
        self.methods.get(path).filter(|_| !self.serves_only_servicers())
    }

    pub fn routes(&self, mut path: &str) -> Option<(&[Owned<Route>], Result<Target>)> {
        if self.host.config.metrics_path.as_deref() == Some(path) {
            path = standard::METRICS_PATH;
        }
        let (sharing, names) =
            self.routes.iter().find_map(|sharing| Some((sharing, matched(sharing[0].0.path, path)?)))?;
        Some((sharing, target(names)))
    }
}

/// Whether one of a path's routes is for this verb. One for any verb only words the error for an unknown path.
pub fn takes(routes: &[Owned<Route>], verb: &http::Method) -> bool {
    routes.iter().any(|(route, _)| route.verb.is_some() && route.allows(verb))
}

/// The name, version and label in a path that fits the pattern.
fn matched<'a>(pattern: &str, path: &'a str) -> Option<[Option<&'a str>; 3]> {
    let (pattern, path) = match pattern.find(':') {
        Some(colon) => (&pattern[..colon], path.strip_suffix(&pattern[colon..])?),
        None => (pattern, path),
    };
    let mut rest = Some(path.trim_matches('/'));
    let next = |rest: &mut Option<&'a str>| {
        let whole = rest.take()?;
        let (segment, after) = whole.split_once('/').map_or((whole, None), |(segment, after)| (segment, Some(after)));
        *rest = after;
        Some(segment)
    };
    let mut names = [None; 3];
    for wanted in pattern[1..].split('/') {
        match wanted {
            "{rest}" => names[0] = rest.take(),
            "{name}" | "{model}" => names[0] = Some(next(&mut rest)?),
            _ if next(&mut rest)? != wanted => return None,
            _ => {}
        }
        let qualifier =
            ["versions/", "labels/"].iter().position(|word| rest.is_some_and(|rest| rest.starts_with(word)));
        if let ("{model}", Some(qualifier)) = (wanted, qualifier) {
            next(&mut rest);
            names[1 + qualifier] = next(&mut rest);
        }
    }
    rest.is_none().then_some(names)
}

fn target(names: [Option<&str>; 3]) -> Result<Target> {
    let [name, version, label] = names.map(|segment| {
        let not_text =
            |_| Status::invalid_argument(format!("{} in the path is not UTF-8", segment.unwrap_or_default()));
        segment.map(|segment| percent_decode_str(segment).decode_utf8().map(String::from)).transpose().map_err(not_text)
    });
    let (name, version) = (name?.unwrap_or_default(), version?.map(Version::Text));
    Ok(Target { name, version, label: label?, query: String::new() })
}
