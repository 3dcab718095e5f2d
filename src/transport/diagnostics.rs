//! Holds what this crate logs through the `log` macros, until the embedder takes it.
//!
//! A network thread can neither take the GIL nor wait for a terminal, so it only adds to a list.
//! Peers can cause most messages, so each place in the code has a rate limit, and text is escaped.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(10);
/// From one place in the code. The others are counted.
const MESSAGES_PER_PERIOD: usize = 20;
/// For a process in which nobody takes them.
const MAX_UNTAKEN: usize = 1000;
/// A fork may have left the lock held for ever.
const LOCK_TIMEOUT: Duration = Duration::from_millis(20);

static LOGGER: Logger = Logger(Mutex::new(Messages::new()));

/// Until this is called, the macros do nothing.
pub fn install() {
    if log::set_logger(&LOGGER).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// The messages since the last call.
pub fn take() -> Vec<(Level, String)> {
    LOGGER.0.try_lock_for(LOCK_TIMEOUT).map(|mut messages| messages.take(Instant::now())).unwrap_or_default()
}

struct Logger(Mutex<Messages>);

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata())
            && let Some(mut messages) = self.0.try_lock_for(LOCK_TIMEOUT)
        {
            messages.add(record, Instant::now());
        }
    }

    fn flush(&self) {}
}

struct Messages {
    untaken: Vec<(Level, String)>,
    /// By file and line.
    periods: BTreeMap<(Option<&'static str>, Option<u32>), Period>,
}

struct Period {
    began: Instant,
    count: usize,
    last_kept: (Level, String),
}

impl Messages {
    const fn new() -> Self {
        Self { untaken: Vec::new(), periods: BTreeMap::new() }
    }

    fn add(&mut self, record: &Record, now: Instant) {
        self.end_periods(now);
        let first = Period { began: now, count: 0, last_kept: (record.level(), String::new()) };
        let period = self.periods.entry((record.file_static(), record.line())).or_insert(first);
        period.count += 1;
        if period.count <= MESSAGES_PER_PERIOD && self.untaken.len() < MAX_UNTAKEN {
            period.last_kept = (record.level(), printable(&record.args().to_string()));
            self.untaken.push(period.last_kept.clone());
        }
    }

    fn take(&mut self, now: Instant) -> Vec<(Level, String)> {
        self.end_periods(now);
        mem::take(&mut self.untaken)
    }

    fn end_periods(&mut self, now: Instant) {
        for (_, period) in self.periods.extract_if(.., |_, period| now - period.began >= PERIOD) {
            let (left_out, (level, text)) = (period.count.saturating_sub(MESSAGES_PER_PERIOD), period.last_kept);
            if left_out > 0 && self.untaken.len() < MAX_UNTAKEN {
                self.untaken.push((level, format!("{left_out} more messages like this were left out: {text}")));
            }
        }
    }
}

fn printable(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\'' | '\\' => letter.to_string(),
        _ => letter.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_hides_no_other_message() {
        let (mut messages, now) = (Messages::new(), Instant::now());
        for line in [[1; 100].as_slice(), &[2]].concat() {
            messages.add(&Record::builder().line(Some(line)).args(format_args!("\"{line}\"\n\x1b")).build(), now);
        }
        let kept = messages.take(now);
        assert!(kept.len() < 50);
        assert_eq!(kept.last().unwrap().1, r#""2"\n\u{1b}"#);
        let [(_, summary)] = &messages.take(now + PERIOD)[..] else { panic!("one place had a flood") };
        assert!(summary.starts_with(&format!("{} more", 101 - kept.len())), "{summary}");
    }
}
