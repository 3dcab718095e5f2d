//! A stream of items from one thread or task to another, whose writer waits for a reader that lags.

use std::collections::VecDeque;
use std::mem;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::transport::{Result, Status};

/// The writer waits while this many items, or items of this size, are unread.
const UNREAD_ITEMS: usize = 256;
const UNREAD_BYTES: usize = 1 << 20;
/// How many times those a writer may be ahead after [`Mailbox::widen`].
const WIDENING: usize = 256;

/// What the writer of a stream should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Go,
    /// Until it is woken, or the deadline passes.
    Wait,
    /// Nobody is left to read.
    Stop,
}

pub(super) struct Mailbox<T>(Mutex<State<T>>);

struct State<T> {
    /// Each with its size.
    items: VecDeque<(T, usize)>,
    unread_bytes: usize,
    allowed_items: usize,
    allowed_bytes: usize,
    /// A failure is taken out when it is read.
    outcome: Option<Result<()>>,
    is_cut_short: bool,
    /// If the writer waits: when it began to, or when an item was last read.
    waiting_since: Option<Instant>,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl<T> State<T> {
    fn is_filled_to(&self, divisor: usize) -> bool {
        self.items.len() * divisor >= self.allowed_items || self.unread_bytes >= self.allowed_bytes / divisor
    }
}

impl<T> Mailbox<T> {
    pub fn new() -> Self {
        Self::allowing(UNREAD_ITEMS)
    }

    /// Slow start: the writer may be only as far ahead as has been read, so its first item is sent without delay.
    pub fn with_slow_start() -> Self {
        Self::allowing(1)
    }

    fn allowing(allowed_items: usize) -> Self {
        Self(Mutex::new(State {
            items: VecDeque::new(),
            unread_bytes: 0,
            allowed_items,
            allowed_bytes: UNREAD_BYTES,
            outcome: None,
            is_cut_short: false,
            waiting_since: None,
            reader: None,
            writer: None,
        }))
    }

    /// For a reader that may not read until the writer is done.
    pub fn widen(&self) {
        let mut state = self.0.lock();
        (state.allowed_items, state.allowed_bytes) = (WIDENING * UNREAD_ITEMS, WIDENING * UNREAD_BYTES);
        state.writer.iter().for_each(Waker::wake_by_ref);
    }

    pub fn has_ended(&self) -> bool {
        self.0.lock().outcome.is_some()
    }

    /// Whether all has been read, and it has ended well.
    pub fn is_complete(&self) -> bool {
        let state = self.0.lock();
        state.items.is_empty() && matches!(state.outcome, Some(Ok(())))
    }

    /// Whether it was cancelled.
    pub fn is_cut_short(&self) -> bool {
        self.0.lock().is_cut_short
    }

    /// Passes on an item with its size, the end, or both.
    pub fn deliver(&self, item: Option<(T, usize)>, outcome: Option<Result<()>>) {
        let mut state = self.0.lock();
        if state.outcome.is_some() {
            return;
        }
        if let Some(item) = item {
            state.unread_bytes += item.1;
            state.items.push_back(item);
        }
        state.outcome = outcome;
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
    }

    /// `writer` is woken when the answer may have changed.
    pub fn flow(&self, writer: &Waker) -> Flow {
        let mut state = self.0.lock();
        if state.outcome.is_some() {
            return Flow::Stop;
        }
        state.writer.get_or_insert_with(|| writer.clone()).clone_from(writer);
        state.waiting_since = state.is_filled_to(1).then(|| state.waiting_since.unwrap_or_else(Instant::now));
        if state.waiting_since.is_some() { Flow::Wait } else { Flow::Go }
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        self.0.lock().waiting_since
    }

    pub fn poll(&self, reader: &Waker) -> Poll<Option<Result<T>>> {
        let mut state = self.0.lock();
        if let Some((item, size)) = state.items.pop_front() {
            state.unread_bytes -= size;
            state.allowed_items += usize::from(state.allowed_items < UNREAD_ITEMS);
            // Waking the writer only once half is read saves a thread switch for each item.
            if state.waiting_since.is_some() {
                state.waiting_since = state.is_filled_to(2).then(Instant::now);
                state.writer.iter().filter(|_| state.waiting_since.is_none()).for_each(Waker::wake_by_ref);
            }
            return Poll::Ready(Some(Ok(item)));
        }
        match &mut state.outcome {
            Some(outcome) => Poll::Ready(mem::replace(outcome, Ok(())).err().map(Err)),
            None => {
                state.reader = Some(reader.clone());
                Poll::Pending
            }
        }
    }

    /// Ends it from outside, unless it has ended, and wakes both sides. Says whether it was ever cut short.
    pub fn cut_short(&self, status: impl FnOnce() -> Status) -> bool {
        let mut state = self.0.lock();
        if state.outcome.is_some() {
            return state.is_cut_short;
        }
        (state.outcome, state.is_cut_short) = (Some(Err(status())), true);
        let sides = [state.reader.take(), state.writer.take()];
        drop(state);
        sides.into_iter().flatten().for_each(Waker::wake);
        true
    }

    /// Frees the unread items, once it has ended.
    pub fn clear(&self) {
        let _unread = mem::take(&mut self.0.lock().items);
    }
}
