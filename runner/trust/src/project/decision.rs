//! The order of decision. The first answer wins, capped by policy's `trust.max`.

use std::fmt;
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use jiff::Timestamp;
use picket_policy::Level;

use super::store::Decisions;
use super::{Project, Resources, Standing, Trust, TrustError, quoted};
use crate::audit::Event;
use crate::tree::{Skipped, printable};
use crate::user::{Topic, User};

/// The user's `defaultProjectTrust` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fallback {
    Always,
    Never,
    #[default]
    Ask,
}

/// A yes or a no from a user-zone `project_trust` handler.
#[derive(Clone, Copy, Debug)]
pub struct HandlerAnswer {
    pub trusted: bool,
    pub remember: bool,
}

pub struct Request<'a> {
    /// The folder that `pi` runs in.
    pub path: &'a Path,
    /// [`Project::read`] of that folder. A project that cannot be read is denied, and the user is told why.
    pub project: Result<Project, TrustError>,
    /// `--approve`, `--restricted` or `--no-approve`.
    pub flag: Option<Level>,
    pub fallback: Fallback,
    /// Sends the `project_trust` event. It is polled only if the order of decision gets that far.
    pub handler: BoxFuture<'a, Option<HandlerAnswer>>,
    /// On a reload, this run's decision so far. It holds while the content is the same and nothing withdrew it.
    pub previous: Option<&'a Decision>,
    pub user: &'a dyn User,
}

/// What decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NothingGated,
    Unreadable,
    Flag,
    StoredDenial,
    Lapsed,
    Handler,
    StoredGrant,
    Default,
    Prompt,
    Undecided,
    Probe,
    Withdrawn,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NothingGated => "nothing is gated",
            Self::Unreadable => "its resources cannot be read",
            Self::Flag => "a flag",
            Self::StoredDenial => "a stored denial",
            Self::Lapsed => "the grant has lapsed",
            Self::Handler => "a project_trust handler",
            Self::StoredGrant => "a stored grant",
            Self::Default => "defaultProjectTrust",
            Self::Prompt => "the prompt",
            Self::Undecided => "nothing is decided",
            Self::Probe => "a probe",
            Self::Withdrawn => "its trust was taken away",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Decision {
    path: PathBuf,
    pub(super) level: Level,
    pub(super) reason: Reason,
    pub(super) project: Option<Project>,
    resources: Option<Resources>,
    /// The level of the stored grant that covers this content.
    stored: Option<Level>,
    /// The store's last withdrawal when this was decided.
    pub(super) last_withdrawal: Option<Timestamp>,
    /// Whether trust was withdrawn earlier in this run. The run's flag then counts no longer.
    flag_spent: bool,
}

impl Decision {
    /// With nothing gated and nothing denied, this is the highest level that policy allows, as in Pi.
    pub fn level(&self) -> Level {
        self.level
    }

    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// `None` when the project is denied, or has nothing to load.
    pub fn resources(&self) -> Option<&Resources> {
        self.resources.as_ref()
    }

    /// Whether the project policy's `network.allow` requests are granted. Only a stored `trusted` decision does that.
    pub fn grants_requests(&self) -> bool {
        self.stored == Some(Level::Trusted) && self.level == Level::Trusted
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the user has seen and approved this very content, so that it may take the place of an earlier version.
    pub fn is_reviewed(&self) -> bool {
        self.stored.is_some() || (self.reason == Reason::Prompt && self.level > Level::Denied)
    }

    /// What is left of this decision once the store has taken it away. The run's flag counts no longer.
    #[must_use]
    pub fn withdrawn(&self) -> Self {
        Self { project: self.project.clone(), flag_spent: true, ..Self::denied(&self.path, Reason::Withdrawn) }
    }

    fn denied(path: &Path, reason: Reason) -> Self {
        Self {
            path: path.to_owned(),
            level: Level::Denied,
            reason,
            project: None,
            resources: None,
            stored: None,
            last_withdrawal: None,
            flag_spent: false,
        }
    }
}

impl Trust {
    pub async fn decide(&self, request: Request<'_>) -> Result<Decision, TrustError> {
        let Request { path, project, flag, fallback, handler, previous, user } = request;
        let store =
            self.store.load().map_err(|error| user.warn(Topic::Trust, TrustError::from(error).to_string())).ok();
        let previous = previous.filter(|previous| previous.path == path);
        let withdrawn = previous.is_some_and(|previous| previous.withdrawn_in(store.as_ref()).is_some());
        let flag_spent = withdrawn || previous.is_some_and(|previous| previous.flag_spent);
        let flag = flag.filter(|_| !flag_spent);

        let project = match project {
            Ok(project) => project,
            Err(error) if flag > Some(Level::Denied) => return Err(error),
            Err(error) => {
                user.warn(Topic::Trust, error.to_string());
                return self.recorded(Decision { flag_spent, ..Decision::denied(path, Reason::Unreadable) });
            }
        };
        let store = match store {
            Some(store) if !flag_spent && flag != Some(Level::Denied) => Some(self.with_vouched(store, &project)?),
            store => store,
        };
        let standing = store.as_ref().map(|store| store.standing(project.path(), project.digest()));
        let kept = previous.filter(|_| !withdrawn).and_then(|previous| kept_answer(previous, &project, &standing));
        let previous = previous.filter(|_| !withdrawn && flag.is_none());
        let kept = kept.or_else(|| self.edited_by_user(previous?, &project, standing.as_ref()?, user));
        let (level, reason) = match flag.map(|level| (level, Reason::Flag)).or(kept) {
            Some(answer) => answer,
            None => self.answer(&project, standing, fallback, handler, user).await?,
        };

        // An answer that the user just stored has changed the store. Any other change is left for the watch to see.
        let store = if matches!(reason, Reason::Prompt | Reason::Handler) { self.store.load().ok() } else { store };
        tell(&project, level, reason, user);
        self.recorded(Decision { flag_spent, ..self.conclude(project, level, reason, store.as_ref())? })
    }

    /// Lets the project's extensions load at the restricted level, for `pi trust inspect --probe`.
    pub fn probe(&self, project: Project) -> Result<Decision, TrustError> {
        self.recorded(self.conclude(project, Level::Restricted, Reason::Probe, None)?)
    }

    /// The earlier answer, for content that differs from the earlier one only by edits that the user has said to trust.
    fn edited_by_user(
        &self,
        previous: &Decision,
        project: &Project,
        standing: &Standing,
        user: &dyn User,
    ) -> Option<(Level, Reason)> {
        let changes = project.tree().changes_since(previous.project.as_ref()?.tree());
        let is_open = previous.is_reviewed() && matches!(standing, Standing::Undecided | Standing::Lapsed(_));
        if !is_open || !self.edits.are_users(changes.iter().map(|change| project.workspace().root().join(&change.path)))
        {
            return None;
        }
        if previous.stored.is_some() {
            self.try_to_remember(project, previous.level, user);
        }
        Some((previous.level, Reason::Prompt))
    }

    /// The order of decision after the flag. `standing` is `None` when the store cannot be read.
    async fn answer(
        &self,
        project: &Project,
        standing: Option<Standing>,
        fallback: Fallback,
        handler: BoxFuture<'_, Option<HandlerAnswer>>,
        user: &dyn User,
    ) -> Result<(Level, Reason), TrustError> {
        let asked = |level: Option<Level>, otherwise| level.map_or((Level::Denied, otherwise), |l| (l, Reason::Prompt));
        let grant = match standing {
            Some(Standing::Denied { .. }) => return Ok((Level::Denied, Reason::StoredDenial)),
            _ if project.tree().is_empty() => return Ok((Level::Trusted, Reason::NothingGated)),
            _ if project.cap() == Level::Denied => return Ok((Level::Trusted, Reason::Undecided)),
            // A damaged store may have held a denial, so only the user can say yes.
            None => return Ok(asked(self.ask(project, None, user).await?, Reason::Undecided)),
            // The user never saw what somebody else vouched for, so a diff from that would not do.
            Some(Standing::Lapsed(grant)) if grant.by.is_some() => {
                return Ok(asked(self.ask(project, None, user).await?, Reason::Undecided));
            }
            Some(Standing::Lapsed(grant)) => {
                return Ok(asked(self.ask(project, Some(&grant), user).await?, Reason::Lapsed));
            }
            Some(Standing::Granted(grant)) => Some(grant),
            Some(Standing::Undecided) => None,
        };
        if let Some(HandlerAnswer { trusted, remember }) = handler.await {
            let level = if trusted { Level::Trusted } else { Level::Denied };
            if remember {
                self.offer_to_remember(project, level.min(project.cap()), user).await?;
            }
            return Ok((level, Reason::Handler));
        }
        Ok(match (grant, fallback) {
            (Some(grant), _) => (grant.level, Reason::StoredGrant),
            (None, Fallback::Always) => (Level::Trusted, Reason::Default),
            (None, Fallback::Never) => (Level::Denied, Reason::Default),
            (None, Fallback::Ask) => asked(self.ask(project, None, user).await?, Reason::Undecided),
        })
    }

    fn conclude(
        &self,
        project: Project,
        level: Level,
        reason: Reason,
        store: Option<&Decisions>,
    ) -> Result<Decision, TrustError> {
        let level = level.min(project.cap());
        let loads = level > Level::Denied && !project.tree().is_empty();
        let snapshot = loads.then(|| self.snapshots.take(project.workspace(), project.tree())).transpose()?;
        let standing = store.map(|store| store.standing(project.path(), project.digest()));
        Ok(Decision {
            path: project.path().to_owned(),
            level,
            reason,
            resources: snapshot
                .map(|snapshot| Resources::new(level, project.path(), project.workspace().root(), snapshot))
                .map(|resources| resources.signed_by(project.signer())),
            stored: if let Some(Standing::Granted(grant)) = standing { Some(grant.level) } else { None },
            last_withdrawal: store.and_then(|store| store.withdrawn(project.path())),
            flag_spent: false,
            project: Some(project),
        })
    }

    fn recorded(&self, decision: Decision) -> Result<Decision, TrustError> {
        self.audit.record(Event::Trust {
            path: decision.path.to_string_lossy().as_ref().into(),
            level: decision.level,
            digest: decision.project.as_ref().map(|project| project.digest().to_owned()),
            by: decision.reason.to_string(),
        })?;
        Ok(decision)
    }
}

/// An answer for this run alone, which a reload of the same content does not ask for again.
fn kept_answer(previous: &Decision, project: &Project, standing: &Option<Standing>) -> Option<(Level, Reason)> {
    let same = previous.project.as_ref()?.digest() == project.digest();
    let stored_since = matches!(standing, Some(Standing::Granted(_) | Standing::Denied { .. }));
    (previous.reason == Reason::Prompt && same && !stored_since).then_some((previous.level, Reason::Prompt))
}

/// Says what was not loaded, and why. `level` is the answer before policy's cap.
fn tell(project: &Project, level: Level, reason: Reason, user: &dyn User) {
    let (path, cap) = (quoted(project.path()), project.cap());
    let warn = |text: String| user.warn(Topic::Trust, text);
    if level > Level::Denied {
        for Skipped { path, reason } in project.tree().skipped().iter().take(5) {
            warn(format!("Skipped {}: {reason}.", printable(path)));
        }
    }
    if project.tree().is_empty() {
        return;
    }
    let skipped = format!("Skipped this project's resources ({})", project.outline());
    match reason {
        _ if level > cap && cap == Level::Denied => warn(format!("{skipped}: policy's trust.max is denied.")),
        _ if level > cap => warn(format!("This project is {cap}: policy's trust.max allows no more.")),
        Reason::Undecided => warn(format!(
            "{skipped}: it is not trusted yet. Run with --approve or --restricted, or review it: pi trust inspect {path}"
        )),
        Reason::Lapsed => {
            warn(format!("{skipped}: they changed since you approved them. Review the change: pi trust diff {path}"));
        }
        Reason::StoredDenial | Reason::Default | Reason::Handler if level == Level::Denied => {
            warn(format!("{skipped}: denied by {reason}."));
        }
        _ => {}
    }
}
