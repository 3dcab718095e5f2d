//! The models being served, and how a request finds one.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;

use super::metrics::{Metrics, ModelMetrics};
use super::queue::Room;
use super::signature::unknown;
use super::{Batching, Queue, Signature};
use crate::codec::Version;
use crate::rpc::{Result, Status};

/// ONNX Runtime Server's and TensorFlow Serving's name for a model that was given none.
pub const DEFAULT_NAME: &str = "default";

pub struct Definition {
    pub name: String,
    pub version: i64,
    pub labels: Vec<String>,
    pub role: Role,
    pub platform: String,
    pub signatures: Vec<Signature>,
    pub batching: Option<Batching>,
    /// Whether the handler looks at the call's metadata and parameters.
    pub wants_call: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Named,
    /// Named, and also the one for protocols that carry no name.
    Default,
    /// Takes the weights of mmdeploy's `Init`.
    Loader,
    /// What the loader made of them. Only mmdeploy's clients see it.
    Uploaded,
}

pub struct Model {
    pub version: i64,
    pub platform: String,
    pub signatures: Vec<Arc<Signature>>,
    pub wants_call: bool,
    pub queue: Arc<Queue>,
    pub metrics: Arc<ModelMetrics>,
    /// The names in the first full reply, for a model that declares none.
    pub seen_outputs: OnceLock<Vec<String>>,
}

impl Model {
    /// The only signature serves as the default one, whatever its name.
    pub fn signature(&self, name: &str) -> Result<&Arc<Signature>> {
        let wanted = if name.is_empty() { Signature::DEFAULT } else { name };
        match &self.signatures[..] {
            [only] if name.is_empty() => Ok(only),
            all => all.iter().find(|signature| signature.name == wanted).ok_or_else(|| {
                Status::failed_precondition(unknown("signature", wanted, all.iter().map(|signature| &signature.name)))
            }),
        }
    }
}

/// Calls hold their model, so its queue outlives its removal for as long as any of them needs it.
impl Drop for Model {
    fn drop(&mut self) {
        self.queue.close();
    }
}

/// The versions under one name; never none.
struct Family {
    versions: BTreeMap<i64, Arc<Model>>,
    labels: BTreeMap<String, i64>,
}

#[derive(Default)]
struct Table {
    families: BTreeMap<String, Family>,
    default: Option<String>,
    loader: Option<Arc<Model>>,
    uploaded: Option<Arc<Model>>,
}

impl Table {
    fn family(&self, name: &str) -> Option<&Family> {
        self.families.get(name).or_else(|| match &self.default {
            _ if name != DEFAULT_NAME => None,
            Some(default) => self.families.get(default),
            None => self.families.values().next().filter(|_| self.families.len() == 1),
        })
    }
}

pub struct Models {
    table: RwLock<Table>,
    room: Arc<Room>,
    pub(super) metrics: Metrics,
    unresolved: Arc<ModelMetrics>,
}

impl Models {
    pub(super) fn new(max_queued_calls: usize) -> Self {
        let metrics = Metrics::new();
        Self { table: RwLock::default(), room: Room::new(max_queued_calls), unresolved: metrics.of(""), metrics }
    }

    /// Replaces any model of the same name and version. The caller must serve the queue until it ends.
    pub fn add(&self, definition: Definition) -> Arc<Queue> {
        let Definition { name, version, labels, role, platform, signatures, batching, wants_call } = definition;
        let mut table = self.table.write();
        let metrics = self.metrics.of(&name);
        let queue = Queue::new(self.room.clone(), batching, metrics.clone());
        let model = Arc::new(Model {
            version,
            platform,
            signatures: signatures.into_iter().map(Arc::new).collect(),
            wants_call,
            queue: queue.clone(),
            metrics,
            seen_outputs: OnceLock::new(),
        });
        match role {
            Role::Loader => table.loader = Some(model),
            Role::Uploaded => table.uploaded = Some(model),
            Role::Named | Role::Default => {
                if role == Role::Default {
                    table.default = Some(name.clone());
                }
                let empty = || Family { versions: BTreeMap::new(), labels: BTreeMap::new() };
                let family = table.families.entry(name).or_insert_with(empty);
                family.versions.insert(version, model);
                family.labels.extend(labels.into_iter().map(|label| (label, version)));
            }
        }
        queue
    }

    pub fn remove(&self, name: &str, version: i64) {
        let mut table = self.table.write();
        let Some(family) = table.families.get_mut(name) else { return };
        family.versions.remove(&version);
        family.labels.retain(|_, labelled| *labelled != version);
        if family.versions.is_empty() {
            table.families.remove(name);
            table.default.take_if(|default| default == name);
        }
    }

    pub(super) fn clear(&self) {
        mem::take(&mut *self.table.write());
    }

    /// With neither a version nor a label, the highest version.
    pub(super) fn find(&self, name: &str, version: Option<&Version>, label: Option<&str>) -> Result<Arc<Model>> {
        if name.is_empty() {
            return Err(Status::invalid_argument("the request names no model"));
        }
        let table = self.table.read();
        let family = table.family(name);
        let mut version = version.map(Version::number).transpose()?;
        if let (Some(family), Some(label)) = (family, label) {
            let unknown_label = || Status::invalid_argument(unknown("version label", label, family.labels.keys()));
            version = Some(*family.labels.get(label).ok_or_else(unknown_label)?);
        }
        let found = family.and_then(|family| match version {
            Some(version) => family.versions.get(&version),
            None => family.versions.values().next_back(),
        });
        // TensorFlow Serving's clients match on this text.
        found.cloned().ok_or_else(|| match version {
            Some(version) => Status::not_found(format!("Servable not found for request: Specific({name}, {version})")),
            None => Status::not_found(format!("Servable not found for request: Latest({name})")),
        })
    }

    /// For the protocols that carry no model name.
    pub(super) fn default(&self) -> Result<Arc<Model>> {
        self.find(DEFAULT_NAME, None, None).map_err(|_| match self.is_empty() {
            true => Status::not_found("the server has no model"),
            false => Status::failed_precondition(
                "this protocol names no model, and the server has several; add one of them with default=True",
            ),
        })
    }

    pub(super) fn versions(&self, name: &str) -> Vec<i64> {
        self.table.read().family(name).map(|family| family.versions.keys().copied().collect()).unwrap_or_default()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.read().families.is_empty()
    }

    pub(super) fn loader(&self) -> Option<Arc<Model>> {
        self.table.read().loader.clone()
    }

    pub(super) fn uploaded_or_default(&self) -> Result<Arc<Model>> {
        let uploaded = self.table.read().uploaded.clone();
        uploaded.map_or_else(|| self.default(), Ok)
    }

    pub(super) fn drop_uploaded(&self) {
        self.table.write().uploaded = None;
    }

    /// Counts the calls that fail before they have a model.
    pub(super) fn unresolved(&self) -> &Arc<ModelMetrics> {
        &self.unresolved
    }
}
