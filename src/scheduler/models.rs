//! The models being served, and how a request finds one.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, mem};

use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::metrics::{self, ModelMetrics};
use super::model::{Definition, Model};
use super::queue::{Queue, QueueSlots};
use super::signature::unknown;
use crate::codec::Version;
use crate::transport::{Budget, Code, Result, Share, Status};

/// The name that stands for the default model.
pub const DEFAULT_NAME: &str = "default";

/// How calls find a model.
pub enum Listing {
    Named {
        labels: Vec<String>,
        is_default: bool,
    },
    /// The queue of a gRPC service, which is enough to make the server ready unless it answers probes.
    Service {
        is_probe: bool,
    },
    /// No request can name it. It is served for as long as the caller keeps it.
    Unlisted,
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

/// The source of the status for a model that is not there, so that a protocol can use its own words.
#[derive(Debug)]
pub struct MissingModel {
    pub name: String,
    pub version: Option<i64>,
}

impl fmt::Display for MissingModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.version {
            Some(version) => write!(f, "the server has no version {version} of model {:?}", self.name),
            None => write!(f, "the server has no model {:?}", self.name),
        }
    }
}

impl std::error::Error for MissingModel {}

impl MissingModel {
    /// The failure with other words for the missing model, if that is its cause.
    pub fn reword(failure: Status, words: impl FnOnce(&Self) -> String) -> Status {
        match std::error::Error::source(&failure).and_then(|source| source.downcast_ref::<Self>()) {
            Some(missing) => {
                Status::new(failure.code(), failure.message().replacen(&missing.to_string(), &words(missing), 1))
            }
            None => failure,
        }
    }
}

/// What the owner tells of the models that it has not added.
#[derive(Default)]
pub struct RepositoryState {
    /// By name and version, why each failed to load.
    pub failures: BTreeMap<String, BTreeMap<i64, String>>,
    pub is_ready_when_empty: bool,
    /// Whether the server is not to be ready, since a model is broken.
    pub holds_readiness: bool,
}

/// The versions of one model. There is at least one.
struct Family {
    versions: BTreeMap<i64, Arc<Model>>,
    labels: BTreeMap<String, i64>,
}

#[derive(Default)]
struct Table {
    families: BTreeMap<String, Family>,
    default: Option<String>,
    /// Each with whether it answers probes.
    services: Vec<(Arc<Model>, bool)>,
    repository: RepositoryState,
    /// The metrics and the budget share of each name.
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
    slots: Arc<QueueSlots>,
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
            slots: QueueSlots::new(max_queued_calls),
            phase: watch::Sender::new(Phase::Serving),
            unresolved: Arc::default(),
        }
    }

    /// Replaces, in one step, any model of the same name and version. The caller must serve the
    /// queue until it ends.
    pub fn add(&self, definition: Definition, listing: Listing) -> Arc<Model> {
        let Definition { name, version, platform, signatures, workers, batching, is_streaming, class_labels, .. } =
            definition;
        self.change(|table| {
            let account = table.accounts.entry(name.clone()).or_insert_with(|| (Arc::default(), self.budget.share()));
            let queue = Queue::new(name.clone(), self.slots.clone(), workers, batching, account.0.clone());
            let model = Arc::new(Model {
                name: name.clone(),
                version,
                platform,
                signatures: signatures.into_iter().map(Arc::new).collect(),
                is_streaming,
                class_labels,
                declared_batch_size: definition.declared_batch_size,
                config: definition.config,
                queue,
                share: account.1.clone(),
                seen_outputs: OnceLock::new(),
            });
            match listing {
                Listing::Unlisted => {}
                Listing::Service { is_probe } => table.services.push((model.clone(), is_probe)),
                Listing::Named { labels, is_default } => {
                    if is_default {
                        table.default = Some(name.clone());
                    }
                    let empty = || Family { versions: BTreeMap::new(), labels: BTreeMap::new() };
                    let family = table.families.entry(name).or_insert_with(empty);
                    family.labels.extend(labels.into_iter().map(|label| (label, version)));
                    family.versions.insert(version, model.clone()).inspect(|replaced| replaced.queue.hurry());
                }
            }
            model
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

    pub fn set_repository_state(&self, state: RepositoryState) {
        self.change(|table| table.repository = state);
    }

    pub fn failed_versions(&self, name: &str) -> BTreeMap<i64, String> {
        self.table.read().repository.failures.get(name).cloned().unwrap_or_default()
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

    /// The readiness probe: some model or servicer can answer, or the repository may be empty.
    pub fn is_ready(&self) -> bool {
        let is_serving = *self.phase.borrow() == Phase::Serving;
        let table = self.table.read();
        let services = table.services.iter().filter(|(_, is_probe)| !is_probe).map(|(model, _)| model);
        let awaits_loading = table.families.is_empty() && table.repository.is_ready_when_empty;
        is_serving
            && !table.repository.holds_readiness
            && (awaits_loading || table.named().chain(services).any(|model| model.queue.is_ready()))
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
        found.cloned().ok_or_else(|| {
            let missing = MissingModel { name: name.into(), version };
            let mut failure = self.missing(missing.to_string());
            failure.set_source(Arc::new(missing));
            failure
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

    /// Lowest first.
    pub fn versions(&self, name: &str) -> Vec<Arc<Model>> {
        self.table.read().family(name).map(|family| family.versions.values().cloned().collect()).unwrap_or_default()
    }

    pub fn labels(&self, name: &str) -> BTreeMap<String, i64> {
        self.table.read().family(name).map(|family| family.labels.clone()).unwrap_or_default()
    }

    /// By name, and then by version.
    pub fn all(&self) -> Vec<Arc<Model>> {
        self.table.read().named().cloned().collect()
    }

    pub fn count_call(&self, model: Option<&Model>, code: Code, was_refused: bool, duration: Duration) {
        let metrics = model.map_or(&self.unresolved, |model| &model.queue.metrics);
        metrics.count_call(code, duration);
        metrics.refusals.inc_by(was_refused.into());
        model.inspect(|model| model.queue.statistics.count_call(code, duration));
    }

    pub fn render_metrics(&self) -> String {
        let mut models = vec![(String::new(), self.unresolved.clone())];
        models.extend(self.table.read().accounts.iter().map(|(name, account)| (name.clone(), account.0.clone())));
        metrics::render(models, self.budget.used())
    }
}
