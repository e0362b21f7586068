//! Namespaces whose tools are still coming. A script that calls one of them waits.

use futures::FutureExt;
use futures::future::BoxFuture;
use indexmap::IndexMap;
use tokio::sync::watch;

use super::Extensions;
use super::registry::Registry;

/// The most that one extension may have pending. A further one is not waited for.
const MOST: usize = 64;

pub(crate) struct Pending {
    pub name: String,
    pub description: Option<String>,
    /// Resolves when its tools are registered, or with why they will not be.
    pub ready: BoxFuture<'static, Result<(), String>>,
}

type Outcome = watch::Sender<Option<Result<(), String>>>;

/// Those of one extension.
#[derive(Default)]
pub(super) struct Namespaces(IndexMap<String, (Option<String>, Outcome)>);

impl Namespaces {
    pub fn declare(&mut self, name: String, description: Option<String>) {
        if self.0.len() < MOST {
            self.0.entry(name).or_insert_with(|| (None, Outcome::new(None))).0 = description;
        }
    }

    pub fn settle(&mut self, name: &str, error: Option<String>) {
        if let Some((_, outcome)) = self.0.shift_remove(name) {
            outcome.send_replace(Some(error.map_or(Ok(()), Err)));
        }
    }

    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        self.0.iter().map(|(name, (description, outcome))| {
            let mut outcome = outcome.subscribe();
            let ready = async move {
                let settled = outcome.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
                settled.unwrap_or_else(|| Err("its extension is no longer loaded".to_owned()))
            };
            Pending { name: name.clone(), description: description.clone(), ready: ready.boxed() }
        })
    }
}

impl Extensions {
    pub(crate) fn pending_namespaces(&self) -> Vec<Pending> {
        self.in_order(Registry::pending).into_iter().map(|(_, _, pending)| pending).collect()
    }
}
