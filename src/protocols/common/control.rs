//! Control calls: the requests that change which models are served, or ask what only Python knows.
//! Only the server's owner can answer them, so they pass to it through two channels.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use crate::scheduler::{Call, Model};
use crate::transport::{Result, Status};

pub enum Command {
    /// Lists what the repository has and the server does not serve.
    Index,
    Load(String),
    /// With whether the models that were loaded for its sake go too.
    Unload(String, bool),
    /// Makes a model of these weights.
    Upload(Bytes, Arc<Call>),
    /// Asks for the owner's own metrics.
    Metrics,
}

/// A model's name, its version if only one is meant, and why it is not served.
pub type Unserved = (String, Option<i64>, String);

#[derive(Default)]
pub struct Answer {
    /// For `Index`.
    pub unserved: Vec<Unserved>,
    /// For `Metrics`: OpenMetrics text, without its last line.
    pub metrics: String,
}

pub struct ControlCall {
    pub command: Command,
    pub reply: oneshot::Sender<Result<Answer>>,
}

/// The way to one of the owner's threads. It is closed unless the owner has opened it.
#[derive(Default)]
pub struct ControlChannel(OnceLock<mpsc::Sender<ControlCall>>);

impl ControlChannel {
    /// The calls end when the server does.
    pub fn open(&self) -> mpsc::Receiver<ControlCall> {
        let (sender, receiver) = mpsc::channel(1);
        let _ = self.0.set(sender);
        receiver
    }

    pub fn is_open(&self) -> bool {
        self.0.get().is_some()
    }

    /// None if the channel was never opened.
    pub async fn ask(&self, command: Command) -> Option<Result<Answer>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.get()?.send(ControlCall { command, reply }).await;
        Some(answer.await.unwrap_or_else(|_| Err(Status::unavailable("the server is stopping"))))
    }
}

/// Each kind has its own channel, so that the index answers while a model loads.
#[derive(Default)]
pub struct Control {
    pub index: ControlChannel,
    pub loads: ControlChannel,
    pub uploads: ControlChannel,
    pub metrics: ControlChannel,
    /// What the owner made of the last upload. No request can name it.
    pub uploaded: RwLock<Option<Arc<Model>>>,
}
