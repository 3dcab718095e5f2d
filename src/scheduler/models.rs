//! The models being served, and how a request finds one.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::metrics::{self, ModelMetrics};
use super::model::{Definition, Model};
use super::queue::{Places, Queue};
use super::signature::unknown;
use crate::codec::Version;
use crate::transport::{Budget, Code, Limit, Result, Share, Status};

/// The name that stands for the default model.
pub const DEFAULT_NAME: &str = "default";

/// The keys of the hidden models that list a repository, and that load and unload its models.
pub const REPOSITORY_INDEX: &str = "repository index";
pub const REPOSITORY_CONTROL: &str = "repository control";

/// How calls find a model.
pub enum Listing {
    Named {
        labels: Vec<String>,
        is_default: bool,
    },
    /// Only under this key, which no request can name.
    Hidden(String),
    /// As a hidden one, but it is enough to make the server ready.
    Service(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// As `Loading`, but calls wait for its end.
    Starting,
    /// The owner has more models to add, and holds readiness back.
    Loading,
    Serving,
    Draining,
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
    hidden: BTreeMap<String, Arc<Model>>,
    /// Keys of `hidden`.
    services: Vec<String>,
    /// What all versions under a name have in common.
    accounts: BTreeMap<String, (Arc<ModelMetrics>, Arc<Share>)>,
}

impl Table {
    fn family(&self, name: &str) -> Option<&Family> {
        self.families.get(name).or_else(|| match &self.default {
            _ if name != DEFAULT_NAME => None,
            Some(default) => self.families.get(default),
            None => self.families.values().next().filter(|_| self.families.len() == 1),
        })
    }

    fn named(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.families.values().flat_map(|family| family.versions.values())
    }
}

pub struct Models {
    table: RwLock<Table>,
    budget: Arc<Budget>,
    places: Arc<Places>,
    /// Also tells of every change to the table.
    phase: watch::Sender<Phase>,
    /// Counts the calls that fail before they have a model.
    unresolved: Arc<ModelMetrics>,
}

impl Models {
    pub fn new(budget: Arc<Budget>, max_queued_calls: usize) -> Self {
        Self {
            table: RwLock::default(),
            budget,
            places: Places::new(max_queued_calls),
            phase: watch::Sender::new(Phase::Serving),
            unresolved: Arc::default(),
        }
    }

    /// Replaces, in one step, any model of the same name and version. The caller must serve the
    /// queue until it ends.
    pub fn add(&self, definition: Definition, listing: Listing) -> Arc<Queue> {
        let Definition { name, version, platform, signatures, workers, batching, is_streaming, class_labels, .. } =
            definition;
        self.change(|table| {
            let account = match &listing {
                // These carry no tensors, so they are not among the models that divide the budget and have metrics.
                Listing::Hidden(key) if [REPOSITORY_INDEX, REPOSITORY_CONTROL].contains(&&**key) => {
                    &(Arc::default(), Budget::new(Limit { bytes: usize::MAX, option: "" }).share())
                }
                _ => &*table.accounts.entry(name.clone()).or_insert_with(|| (Arc::default(), self.budget.share())),
            };
            let queue = Queue::new(self.places.clone(), workers, batching, account.0.clone());
            let model = Arc::new(Model {
                name: name.clone(),
                version,
                platform,
                signatures: signatures.into_iter().map(Arc::new).collect(),
                is_streaming,
                class_labels,
                declared_batch_size: definition.declared_batch_size,
                queue: queue.clone(),
                share: account.1.clone(),
                seen_outputs: OnceLock::new(),
            });
            let replaced = match listing {
                Listing::Hidden(key) => table.hidden.insert(key, model),
                Listing::Service(key) => {
                    table.services.push(key.clone());
                    table.hidden.insert(key, model)
                }
                Listing::Named { labels, is_default } => {
                    if is_default {
                        table.default = Some(name.clone());
                    }
                    let empty = || Family { versions: BTreeMap::new(), labels: BTreeMap::new() };
                    let family = table.families.entry(name).or_insert_with(empty);
                    family.labels.extend(labels.into_iter().map(|label| (label, version)));
                    family.versions.insert(version, model)
                }
            };
            replaced.inspect(|model| model.queue.hurry());
            queue
        })
    }

    pub fn remove(&self, name: &str, version: i64) {
        self.change(|table| {
            let Some(family) = table.families.get_mut(name) else { return };
            family.versions.remove(&version).inspect(|model| model.queue.hurry());
            family.labels.retain(|_, labelled| *labelled != version);
            if family.versions.is_empty() {
                table.families.remove(name);
                table.accounts.remove(name);
                table.default.take_if(|default| default == name);
            }
        });
    }

    pub fn remove_hidden(&self, key: &str) {
        self.change(|table| table.hidden.remove(key));
    }

    pub fn set_labels(&self, name: &str, labels: BTreeMap<String, i64>) {
        self.change(|table| table.families.get_mut(name).map(|family| family.labels = labels));
    }

    pub fn clear(&self) {
        self.change(mem::take);
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let result = change(&mut self.table.write());
        self.phase.send_modify(|_| {});
        result
    }

    /// Draining is final.
    pub fn enter(&self, phase: Phase) {
        self.phase.send_if_modified(|now| *now != Phase::Draining && mem::replace(now, phase) != phase);
        if phase == Phase::Draining {
            self.table.read().named().for_each(|model| model.queue.hurry());
        }
    }

    pub fn watch(&self) -> watch::Receiver<Phase> {
        self.phase.subscribe()
    }

    /// What a call must wait for, if the server is still starting.
    pub fn startup(&self) -> Option<BoxFuture<'static, Result<()>>> {
        let mut phase = (*self.phase.borrow() == Phase::Starting).then(|| self.watch())?;
        Some(Box::pin(async move {
            match phase.wait_for(|&phase| phase != Phase::Starting).await.as_deref() {
                Ok(Phase::Draining) | Err(_) => Err(Status::unavailable("the server is stopping")),
                Ok(_) => Ok(()),
            }
        }))
    }

    /// Whether calls are welcome, and some model or servicer can answer them, or clients are to load the first.
    pub fn is_ready(&self) -> bool {
        let is_serving = *self.phase.borrow() == Phase::Serving;
        let table = self.table.read();
        let services = table.services.iter().filter_map(|key| table.hidden.get(key));
        let awaits_loading = table.families.is_empty() && table.hidden.contains_key(REPOSITORY_CONTROL);
        is_serving && (awaits_loading || table.named().chain(services).any(|model| !model.queue.is_stuck()))
    }

    /// With neither a version nor a label, the highest version.
    pub fn find(&self, name: &str, version: Option<&Version>, label: Option<&str>) -> Result<Arc<Model>> {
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
            Some(version) => self.missing(format!("Servable not found for request: Specific({name}, {version})")),
            None => self.missing(format!("Servable not found for request: Latest({name})")),
        })
    }

    fn missing(&self, text: String) -> Status {
        match *self.phase.borrow() {
            Phase::Starting | Phase::Loading => {
                Status::unavailable(format!("{text}; the server is still loading its models"))
            }
            _ => Status::not_found(text),
        }
    }

    /// For the protocols that carry no model name.
    pub fn default(&self) -> Result<Arc<Model>> {
        self.find(DEFAULT_NAME, None, None).map_err(|_| match self.table.read().families.is_empty() {
            true => self.missing("the server has no model".into()),
            false => Status::failed_precondition(
                "this protocol names no model, and the server has several; add one of them with default=True",
            ),
        })
    }

    pub fn hidden(&self, key: &str) -> Option<Arc<Model>> {
        self.table.read().hidden.get(key).cloned()
    }

    /// Lowest first.
    pub fn versions(&self, name: &str) -> Vec<Arc<Model>> {
        self.table.read().family(name).map(|family| family.versions.values().cloned().collect()).unwrap_or_default()
    }

    pub fn all(&self) -> Vec<Arc<Model>> {
        self.table.read().named().cloned().collect()
    }

    pub fn count_call(&self, model: Option<&Model>, code: Code, duration: Duration) {
        model.map_or(&self.unresolved, |model| &model.queue.metrics).count_call(code, duration);
        model.inspect(|model| model.queue.statistics.count_call(code, duration));
    }

    pub fn render_metrics(&self) -> String {
        let mut models = vec![(String::new(), self.unresolved.clone())];
        models.extend(self.table.read().accounts.iter().map(|(name, account)| (name.clone(), account.0.clone())));
        metrics::render(models, self.budget.used())
    }
}
