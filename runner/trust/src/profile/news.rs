//! Keeping up with the team: a look at the profile's source now and then, and what a member should hear of it.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use notify::{RecursiveMode, Watcher};
use picket_policy::Period;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::manifest::today;
use super::source::Manner;
use super::{Pin, ProfileError, Profiles};
use crate::audit::Audit;
use crate::stored;

/// How many days ahead members hear of an expiry.
const NEAR_DAYS: i32 = 14;
/// How soon an expired profile that updates itself tries again.
const WHEN_EXPIRED: Duration = Duration::from_secs(60);

/// What the last look found.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct News {
    checked: Option<Timestamp>,
    newer: Option<u64>,
    /// Why the source could not be reached, or what it has was refused.
    problem: Option<String>,
}

impl Profiles {
    /// Looks at the source if that is due. A profile that asks for it is updated, and its new revision is returned.
    pub async fn keep_up(&self, git_path: &OsStr, audit: &Audit) -> Result<Option<u64>, ProfileError> {
        let Some(pin) = self.pin()? else { return Ok(None) };
        let Some(_alone) = self.claim_look(&pin)? else { return Ok(None) };
        let (news, updated) = match self.look(&pin, git_path, audit).await {
            Ok(revision) if revision == pin.revision => (News::default(), None),
            Ok(revision) if pin.update.is_some() => (News::default(), Some(revision)),
            Ok(revision) => (News { newer: Some(revision), ..News::default() }, None),
            Err(error) => (News { problem: Some(error.to_string()), ..News::default() }, None),
        };
        self.note(news).map(|()| updated)
    }

    /// What a member should know of the profile in use.
    pub fn notices(&self) -> Result<Vec<String>, ProfileError> {
        let Some(Pin { name, revision, expires, .. }) = self.pin()? else { return Ok(Vec::new()) };
        let News { newer, problem, .. } = self.news();
        let is_near = |last_day: &jiff::civil::Date| {
            today().until(*last_day).is_ok_and(|left| (0..=NEAR_DAYS).contains(&left.get_days()))
        };
        let notices = [
            newer.filter(|newer| *newer > revision).map(|newer| {
                format!(
                    "The team profile {name} has revision {newer}, and you use {revision}. Take it: pi profile update"
                )
            }),
            problem.map(|problem| format!("The team profile {name} may be out of date: {problem}")),
            expires.filter(is_near).map(|day| {
                format!("The team profile {name} expires after {day}, and then nothing runs. Try: pi profile update")
            }),
        ];
        Ok(notices.into_iter().flatten().collect())
    }

    /// The revision that the source has.
    async fn look(&self, pin: &Pin, git_path: &OsStr, audit: &Audit) -> Result<u64, ProfileError> {
        let fetched = pin.source.fetch(&self.folder, git_path, Manner::Unattended).await?;
        let offer = self.examine(&fetched, &pin.source, None, audit)?;
        if pin.update.is_some() && offer.manifest.revision != pin.revision {
            return Ok(self.take(&fetched, offer, audit)?.profile.manifest.revision);
        }
        Ok(offer.manifest.revision)
    }

    /// Runs that start together look once.
    fn claim_look(&self, pin: &Pin) -> Result<Option<std::fs::File>, ProfileError> {
        let is_due = || self.until_look(pin).is_zero();
        let claim = if is_due() { stored::try_lock(&self.news_path())? } else { None };
        Ok(claim.filter(|_| is_due()))
    }

    /// How long it is until the next look at the source is due.
    pub fn until_look(&self, pin: &Pin) -> Duration {
        let mut interval = pin.update.unwrap_or(Period::DAY).duration();
        if pin.update.is_some() && pin.expires.is_some_and(|last_day| last_day < today()) {
            interval = interval.min(WHEN_EXPIRED);
        }
        let age = self.news().checked.and_then(|at| Duration::try_from(Timestamp::now().duration_since(at)).ok());
        age.map_or(Duration::ZERO, |age| interval.saturating_sub(age))
    }

    /// Ends when the pin or the news is next written, counted from this call. `None` when that cannot be watched.
    pub fn next_change(&self) -> Option<impl Future<Output = ()> + use<>> {
        let changed = Arc::new(Notify::new());
        let heard = changed.clone();
        let hear = move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                heard.notify_one();
            }
        };
        let mut watcher = notify::recommended_watcher(hear).ok()?;
        watcher.watch(&self.folder, RecursiveMode::NonRecursive).ok()?;
        Some(async move {
            changed.notified().await;
            drop(watcher);
        })
    }

    pub(super) fn note(&self, news: News) -> Result<(), ProfileError> {
        Ok(stored::save(&self.news_path(), &News { checked: Some(Timestamp::now()), ..news })?)
    }

    /// It is only a note, so a damaged one is written anew.
    fn news(&self) -> News {
        stored::load(&self.news_path()).ok().flatten().unwrap_or_default()
    }

    fn news_path(&self) -> PathBuf {
        self.folder.join("news.json")
    }
}
