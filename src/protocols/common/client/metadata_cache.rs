//! What a server has said of its models, kept so that a call need not ask again.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::transport::{Code, Result};

/// A model may be replaced by one with other tensors.
const LIFETIME: Duration = Duration::from_secs(5);
/// How often a model may change under one call.
const MAX_CHANGES: usize = 3;

#[derive(Default)]
pub struct MetadataCache<T>(Mutex<HashMap<String, (Instant, Arc<T>)>>);

impl<T: PartialEq> MetadataCache<T> {
    pub async fn get(&self, model: &str, fetch: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let known = self.0.lock().get(model).filter(|(since, _)| since.elapsed() < LIFETIME).cloned();
        match known {
            Some((_, known)) => Ok(known),
            None => self.refresh(model, fetch).await,
        }
    }

    pub async fn refresh(&self, model: &str, fetch: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let fetched = Arc::new(fetch.await?);
        let mut all = self.0.lock();
        all.retain(|_, (since, _)| since.elapsed() < LIFETIME);
        all.insert(model.into(), (Instant::now(), fetched.clone()));
        Ok(fetched)
    }

    /// Sends a request that is made from the metadata. If it is refused and the metadata has changed, it is made anew.
    pub async fn send<R, Fetch, Send>(
        &self,
        model: &str,
        fetch: impl Fn() -> Fetch,
        send: impl Fn(Arc<T>) -> Send,
    ) -> Result<R>
    where
        Fetch: Future<Output = Result<T>>,
        Send: Future<Output = Result<R>>,
    {
        let mut known = self.get(model, fetch()).await?;
        for _ in 0..MAX_CHANGES {
            let refusal = match send(known.clone()).await {
                // The failures of Triton's streams have no code.
                Err(failure) if matches!(failure.code(), Code::InvalidArgument | Code::NotFound | Code::Unknown) => {
                    failure
                }
                outcome => return outcome,
            };
            match self.refresh(model, fetch()).await {
                Ok(fresh) if fresh != known => known = fresh,
                _ => return Err(refusal),
            }
        }
        send(known).await
    }
}
