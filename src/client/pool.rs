//! The replicas behind a client's addresses: which are up, when the others are tried again, and
//! which takes the next call. Only a call starts any work, so an idle client does none.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::address::Address;
use super::connection::{Connection, ConnectionLease, HttpVersion};
use super::endpoint::{Endpoint, Target};
use crate::transport::{Result, Status};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Short, because a call that finds no replica up waits for the next attempt.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LOOKUP_INTERVAL: Duration = Duration::from_secs(30);
/// After a connection was lost or refused.
const SHORT_LOOKUP_INTERVAL: Duration = Duration::from_secs(1);

/// Doubles with each failure, and varies by a fifth so that clients do not move in step.
pub fn backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    (first * (1 << failures.min(16))).min(longest).mul_f32(0.8 + 0.4 * fastrand::f32())
}

type LookUp = fn(String) -> BoxFuture<'static, io::Result<Vec<Address>>>;

pub struct Pool {
    version: HttpVersion,
    look_up: LookUp,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    names: Vec<Name>,
    up: Vec<Arc<Connection>>,
}

struct Name {
    target: Arc<Target>,
    lookups: Attempts,
    last_lookup: Instant,
    replicas: Vec<Replica>,
}

struct Replica {
    address: Address,
    connection: Option<Arc<Connection>>,
    connects: Attempts,
}

/// Something that is tried one attempt at a time, with pauses after failures.
struct Attempts {
    /// None while one is under way.
    due: Option<Instant>,
    failures: u32,
    last_failure: Option<(Instant, Status)>,
}

impl Attempts {
    fn due_in(wait: Duration) -> Self {
        Self { due: Some(Instant::now() + wait), failures: 0, last_failure: None }
    }

    fn begin_if_due(&mut self, now: Instant) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
    }

    fn fail(&mut self, failure: Status) {
        self.due = Some(Instant::now() + backoff(FIRST_PAUSE, LONGEST_PAUSE, self.failures));
        self.failures = self.failures.saturating_add(1);
        self.last_failure = Some((Instant::now(), failure));
    }
}

impl Pool {
    pub fn new(targets: &[Arc<Target>], version: HttpVersion) -> Arc<Self> {
        Self::with_lookup(targets, version, |address| async move { Address::look_up(&address).await }.boxed())
    }

    fn with_lookup(targets: &[Arc<Target>], version: HttpVersion, look_up: LookUp) -> Arc<Self> {
        let name = |target: &Arc<Target>| Name {
            target: target.clone(),
            lookups: Attempts::due_in(Duration::ZERO),
            last_lookup: Instant::now(),
            replicas: Vec::new(),
        };
        let state = State { names: targets.iter().map(name).collect(), up: Vec::new() };
        Arc::new(Self { version, look_up, state: Mutex::new(state), changed: Notify::new() })
    }

    /// Picks a replica. Without `wait_for_ready`, it fails only after each replica has refused a new connection attempt.
    pub async fn pick(self: &Arc<Self>, wait_for_ready: bool, deadline: Option<Instant>) -> Result<ConnectionLease> {
        let began = Instant::now();
        loop {
            let (changed, next_attempt) = {
                let mut state = self.state.lock();
                self.begin_what_is_due(&mut state);
                if let Some(connection) = state.least_busy() {
                    return Ok(ConnectionLease::new(self.clone(), connection));
                }
                let is_hopeless = |attempts: &Attempts| {
                    let is_too_late = attempts.due.zip(deadline).is_some_and(|(due, deadline)| due >= deadline);
                    attempts.last_failure.as_ref().is_some_and(|(at, _)| *at >= began || is_too_late)
                };
                let is_looking_up = state.names.iter().any(|name| name.lookups.due.is_none());
                if !wait_for_ready && !is_looking_up && state.obstacles().all(is_hopeless) {
                    return Err(state.trouble().expect("each obstacle has a failure"));
                }
                (self.changed.notified(), state.obstacles().filter_map(|attempts| attempts.due).min())
            };
            match next_attempt {
                Some(due) => drop(timeout_at(due, changed).await),
                None => changed.await,
            }
        }
    }

    /// Why no replica is up, if that is so and is known.
    pub fn trouble(&self) -> Option<Status> {
        let state = self.state.lock();
        state.trouble().filter(|_| state.up.is_empty())
    }

    pub fn has_unpenalized(&self) -> bool {
        self.state.lock().up.iter().any(|connection| !connection.is_penalized())
    }

    fn begin_what_is_due(self: &Arc<Self>, state: &mut State) {
        let (now, mut has_lost_any) = (Instant::now(), false);
        for (index, name) in state.names.iter_mut().enumerate() {
            let mut is_reconnecting = false;
            for replica in &mut name.replicas {
                has_lost_any |= replica.connection.take_if(|connection| connection.is_retired()).is_some();
                if replica.connection.is_none() && replica.connects.begin_if_due(now) {
                    is_reconnecting = true;
                    let (version, address) = (self.version, replica.address.clone());
                    let endpoint = Endpoint { target: name.target.clone(), address: address.clone() };
                    self.start(Connection::open(endpoint, version), move |state, opened| {
                        state.names[index].note_connection(&address, opened);
                    });
                }
            }
            if is_reconnecting && let Some(due) = &mut name.lookups.due {
                *due = (name.last_lookup + SHORT_LOOKUP_INTERVAL).min(*due);
            }
            if name.lookups.begin_if_due(now) {
                let lookup = (self.look_up)(name.target.address.clone());
                self.start(lookup, move |state, found| state.names[index].note_lookup(found));
            }
        }
        if has_lost_any {
            state.list_connections();
        }
    }

    /// The work outlives the call that started it, since other calls may be waiting for it.
    fn start<T>(
        self: &Arc<Self>,
        work: impl Future<Output = T> + Send + 'static,
        note: impl FnOnce(&mut State, T) + Send + 'static,
    ) {
        let pool = Arc::downgrade(self);
        tokio::spawn(work.map(move |outcome| {
            if let Some(pool) = pool.upgrade() {
                let mut state = pool.state.lock();
                note(&mut state, outcome);
                state.list_connections();
                pool.changed.notify_waiters();
            }
        }));
    }
}

impl Name {
    /// A failed lookup leaves the replicas that are known. One that is no longer named finishes its calls.
    fn note_lookup(&mut self, found: io::Result<Vec<Address>>) {
        self.last_lookup = Instant::now();
        let addresses = match found {
            Ok(addresses) => addresses,
            Err(error) => {
                let text = format!("the connection to {} failed: {error}", self.target.address);
                return self.lookups.fail(Status::unavailable(text));
            }
        };
        self.lookups = Attempts::due_in(LOOKUP_INTERVAL);
        self.replicas.retain(|replica| addresses.contains(&replica.address));
        for address in addresses {
            if self.replicas.iter().all(|replica| replica.address != address) {
                self.replicas.push(Replica { address, connection: None, connects: Attempts::due_in(Duration::ZERO) });
            }
        }
    }

    fn note_connection(&mut self, address: &Address, opened: Result<Connection>) {
        let Some(replica) = self.replicas.iter_mut().find(|replica| replica.address == *address) else { return };
        match opened {
            Ok(connection) => {
                replica.connection = Some(Arc::new(connection));
                replica.connects = Attempts::due_in(Duration::ZERO);
            }
            Err(failure) => replica.connects.fail(failure),
        }
    }
}

impl State {
    fn list_connections(&mut self) {
        let connections = self.names.iter().flat_map(|name| &name.replicas).flat_map(|replica| &replica.connection);
        self.up = connections.cloned().collect();
    }

    /// The power of two choices, among the replicas that are not penalized if there are any.
    fn least_busy(&self) -> Option<Arc<Connection>> {
        let mut choices: SmallVec<[_; 8]> = self.up.iter().filter(|connection| !connection.is_penalized()).collect();
        if choices.is_empty() {
            choices.extend(&self.up);
        }
        let draw = |_| (!choices.is_empty()).then(|| choices.swap_remove(fastrand::usize(..choices.len())));
        (0..2).filter_map(draw).min_by_key(|connection| connection.calls()).cloned()
    }

    /// While no replica is up: the attempts of which one must succeed.
    fn obstacles(&self) -> impl Iterator<Item = &Attempts> {
        self.names.iter().flat_map(|name| {
            let connects = name.replicas.iter().map(|replica| &replica.connects);
            connects.chain(name.replicas.is_empty().then_some(&name.lookups))
        })
    }

    /// A few of the failures, since that of `localhost` over IPv6 may say nothing of the real one.
    fn trouble(&self) -> Option<Status> {
        let failures = self.obstacles().filter_map(|attempts| attempts.last_failure.as_ref());
        let texts: Vec<_> = failures.map(|(_, failure)| failure.message()).take(3).collect();
        (!texts.is_empty()).then(|| Status::unavailable(texts.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_name_is_looked_up_again_and_its_replicas_follow() {
        static NAMED: Mutex<Vec<Address>> = Mutex::new(Vec::new());
        let mut listeners = Vec::new();
        for _ in 0..3 {
            listeners.push(TcpListener::bind("127.0.0.1:0").await.unwrap());
        }
        let authority = http::uri::Authority::from_static("models");
        let target = Arc::new(Target { address: "models:1".into(), authority, prefix: String::new(), tls: None });
        let pool = Pool::with_lookup(&[target], HttpVersion::One, |_| ready(Ok(NAMED.lock().clone())).boxed());
        let up = || -> Vec<Address> {
            let state = pool.state.lock();
            let replicas = state.names[0].replicas.iter().filter(|replica| replica.connection.is_some());
            replicas.map(|replica| replica.address.clone()).collect()
        };
        for named in [&listeners[..2], &listeners[1..]] {
            *NAMED.lock() = named.iter().map(|listener| Address::Tcp(listener.local_addr().unwrap())).collect();
            tokio::time::pause();
            tokio::time::advance(LOOKUP_INTERVAL).await;
            tokio::time::resume();
            let follow = async {
                while up() != *NAMED.lock() {
                    pool.pick(false, None).await.unwrap();
                    tokio::task::yield_now().await;
                }
            };
            tokio::time::timeout(LOOKUP_INTERVAL / 2, follow).await.unwrap();
        }
    }
}
