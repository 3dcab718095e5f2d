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

use crate::json::write_text;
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
            // Fresh pages for each round would cost more than the lines do.
            let (mut taken, mut lines) = (Unwritten::default(), Vec::new());
            loop {
                let signal = stopping.recv_timeout(WRITE_INTERVAL);
                mem::swap(&mut taken, &mut unwritten.lock());
                lines.clear();
                format.write_lines(&mut taken, &mut lines);
                let _ = io::stderr().write_all(&lines);
                if !matches!(signal, Err(RecvTimeoutError::Timeout)) {
                    return;
                }
            }
        })?;
        Ok(log)
    }

    pub fn add(&self, mut entry: Entry) {
        for text in [&mut entry.id, &mut entry.traceparent] {
            if text.len() > MAX_TEXT_BYTES {
                *text = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
            }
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
    fn write_lines(self, Unwritten { entries, dropped }: &mut Unwritten, out: &mut Vec<u8>) {
        let (mut times, mut peers) = (Texts::default(), Texts::default());
        for (time, entry) in entries.drain(..) {
            let mut line = Line::new(self, out, times.of(to_the_millisecond(time)));
            line.text("model", &entry.model);
            entry.version.into_iter().for_each(|version| line.number("version", version));
            line.word("protocol", entry.protocol);
            line.word("transport", entry.transport);
            line.word("status", status::name(entry.code));
            let micros = entry.duration.as_micros() as u64;
            line.number("duration_ms", micros / 1000);
            line.thousandths(micros % 1000);
            line.text("id", &entry.id);
            line.text("traceparent", &entry.traceparent);
            entry.peer.into_iter().for_each(|peer| line.word("peer", peers.of(peer)));
            line.end();
        }
        if *dropped > 0 {
            let mut line = Line::new(self, out, times.of(to_the_millisecond(SystemTime::now())));
            line.number("dropped_lines", mem::take(dropped));
            line.end();
        }
    }
}

/// Most lines share their time and their peer with the one before.
struct Texts<T>(Option<T>, String);

impl<T> Default for Texts<T> {
    fn default() -> Self {
        Self(None, String::new())
    }
}

impl<T: PartialEq + ToString> Texts<T> {
    fn of(&mut self, value: T) -> &str {
        if self.0.as_ref() != Some(&value) {
            (self.1, self.0) = (value.to_string(), Some(value));
        }
        &self.1
    }
}

fn to_the_millisecond(time: SystemTime) -> Timestamp {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp { seconds: since.as_secs() as i64, nanos: since.subsec_millis() as i32 * 1_000_000 }
}

struct Line<'a>(LogFormat, &'a mut Vec<u8>);

impl<'a> Line<'a> {
    fn new(format: LogFormat, out: &'a mut Vec<u8>, time: &str) -> Self {
        let mut line = Self(format, out);
        line.put(if format == LogFormat::Json { ["{\"time\":\"", time, "\""] } else { ["", time, ""] });
        line
    }

    fn put<const COUNT: usize>(&mut self, parts: [&str; COUNT]) {
        parts.iter().for_each(|part| self.1.extend_from_slice(part.as_bytes()));
    }

    fn key(&mut self, key: &str) {
        let (before, after) = if self.0 == LogFormat::Json { (",\"", "\":") } else { (" ", "=") };
        self.put([before, key, after]);
    }

    fn number(&mut self, key: &str, value: impl itoa::Integer) {
        self.key(key);
        self.put([itoa::Buffer::new().format(value)]);
    }

    fn thousandths(&mut self, count: u64) {
        self.put([".", &itoa::Buffer::new().format(1000 + count)[1..]]);
    }

    /// For a value that needs no escaping.
    fn word(&mut self, key: &str, value: &str) {
        let quote = if self.0 == LogFormat::Json { "\"" } else { "" };
        self.key(key);
        self.put([quote, value, quote]);
    }

    fn text(&mut self, key: &str, value: &str) {
        self.key(key);
        match self.0 {
            LogFormat::Text => _ = write!(self.1, "{value:?}"),
            LogFormat::Json if value.bytes().all(|byte| byte < 0x7f) => write_text(self.1, value),
            // JSON allows the controls and line separators beyond ASCII, on which terminals and readers act.
            LogFormat::Json => {
                self.1.push(b'"');
                value.encode_utf16().for_each(|unit| _ = write!(self.1, "\\u{unit:04x}"));
                self.1.push(b'"');
            }
        }
    }

    fn end(self) {
        self.1.extend_from_slice(if self.0 == LogFormat::Json { b"}\n" } else { b"\n" });
    }
}
