//! One line on standard error for each inference call. A thread of its own writes them, so that a
//! slow terminal or pipe holds up no call.

use std::io::{self, Write};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use prost_types::Timestamp;

use crate::transport::{Code, status};

const WRITE_INTERVAL: Duration = Duration::from_millis(20);
/// Past this many, lines are counted and dropped.
const MAX_UNWRITTEN: usize = 50_000;
/// Of a text that the client chose.
const MAX_TEXT_BYTES: usize = 256;
/// The server stops even if nobody reads its standard error.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

pub struct Entry {
    pub model: String,
    pub version: Option<i64>,
    pub protocol: &'static str,
    pub transport: &'static str,
    pub code: Code,
    pub duration: Duration,
    pub id: String,
    pub traceparent: String,
    pub peer: Option<SocketAddr>,
    pub mounted: Option<Box<MountedRequest>>,
}

/// What a line also has for a request to a mounted application.
pub struct MountedRequest {
    /// Its verb and path. A query may hold secrets.
    request: String,
    /// Once the application has given one.
    pub status: Option<u16>,
}

impl MountedRequest {
    pub fn new(verb: &str, path: &str) -> Self {
        let [verb, path] = [verb, path].map(|text| &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]);
        Self { request: format!("{verb} {path}"), status: None }
    }
}

#[derive(Default)]
struct Unwritten {
    entries: Vec<(SystemTime, Entry)>,
    dropped: usize,
}

pub struct AccessLog {
    unwritten: Arc<Mutex<Unwritten>>,
    stop: mpsc::Sender<mpsc::Sender<()>>,
}

impl AccessLog {
    pub fn start(format: LogFormat) -> io::Result<Self> {
        let (stop, stopping) = mpsc::channel();
        let log = Self { unwritten: Arc::default(), stop };
        let unwritten = log.unwritten.clone();
        thread::Builder::new().name("tensorwire-log".into()).spawn(move || {
            // Both are reused, since fresh pages would cost more than the lines do.
            let (mut taken, mut lines) = (Unwritten::default(), Vec::new());
            loop {
                let signal = stopping.recv_timeout(WRITE_INTERVAL);
                mem::swap(&mut taken, &mut unwritten.lock());
                lines.clear();
                let _ = format.write_lines(&mut taken, &mut lines).and_then(|()| io::stderr().write_all(&lines));
                if !matches!(signal, Err(RecvTimeoutError::Timeout)) {
                    return;
                }
            }
        })?;
        Ok(log)
    }

    pub fn add(&self, mut entry: Entry) {
        if entry.traceparent.len() > MAX_TEXT_BYTES {
            entry.traceparent = entry.traceparent[..entry.traceparent.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        }
        let mut unwritten = self.unwritten.lock();
        if unwritten.entries.len() < MAX_UNWRITTEN {
            unwritten.entries.push((SystemTime::now(), entry));
        } else {
            unwritten.dropped += 1;
        }
    }

    /// Writes what is left.
    pub fn finish(&self) {
        let (running, ended) = mpsc::channel();
        let _ = self.stop.send(running);
        let _ = ended.recv_timeout(LAST_WRITE_TIMEOUT);
    }
}

impl LogFormat {
    fn write_lines(self, Unwritten { entries, dropped }: &mut Unwritten, out: &mut Vec<u8>) -> io::Result<()> {
        entries.drain(..).try_for_each(|(time, entry)| self.write_line(timestamp(time), entry, out))?;
        match (self, mem::take(dropped), timestamp(SystemTime::now())) {
            (_, 0, _) => Ok(()),
            (Self::Text, count, time) => writeln!(out, "{time} dropped_lines={count}"),
            (Self::Json, count, time) => writeln!(out, r#"{{"time":"{time}","dropped_lines":{count}}}"#),
        }
    }

    fn write_line(self, time: Timestamp, entry: Entry, out: &mut Vec<u8>) -> io::Result<()> {
        let Entry { model, version, protocol, transport, code, duration, id, traceparent, peer, mounted } = entry;
        let (request, http_status) = mounted.map_or((None, None), |mounted| (Some(mounted.request), mounted.status));
        let (status, whole, fraction) = (status::name(code), duration.as_millis(), duration.subsec_micros() % 1000);
        if self == Self::Text {
            write!(out, "{time} model={model:?}")?;
            version.map(|version| write!(out, " version={version}")).transpose()?;
            write!(out, " protocol={protocol} transport={transport} status={status}")?;
            write!(out, " duration_ms={whole}.{fraction:03} id={id:?} traceparent={traceparent:?}")?;
            peer.map(|peer| write!(out, " peer={peer}")).transpose()?;
            request.map(|request| write!(out, " request={request:?}")).transpose()?;
            http_status.map(|status| write!(out, " http_status={status}")).transpose()?;
            return writeln!(out);
        }
        let [model, id, traceparent] = [model, id, traceparent].map(ascii_json);
        write!(out, r#"{{"time":"{time}","model":{model}"#)?;
        version.map(|version| write!(out, r#","version":{version}"#)).transpose()?;
        write!(out, r#","protocol":"{protocol}","transport":"{transport}","status":"{status}""#)?;
        write!(out, r#","duration_ms":{whole}.{fraction:03},"id":{id},"traceparent":{traceparent}"#)?;
        peer.map(|peer| write!(out, r#","peer":"{peer}""#)).transpose()?;
        request.map(|request| write!(out, r#","request":{}"#, ascii_json(request))).transpose()?;
        http_status.map(|status| write!(out, r#","http_status":{status}"#)).transpose()?;
        writeln!(out, "}}")
    }
}

fn timestamp(time: SystemTime) -> Timestamp {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp { seconds: since.as_secs() as i64, nanos: since.subsec_millis() as i32 * 1_000_000 }
}

/// JSON allows the controls and line separators beyond ASCII, but terminals and readers act on them.
fn ascii_json(text: String) -> String {
    if text.bytes().all(|byte| byte < 0x7f) {
        return serde_json::to_string(&text).unwrap_or_default();
    }
    format!("\"{}\"", text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>())
}
