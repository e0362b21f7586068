//! The one way from a verdict to a yes or a no: it asks where policy says so, and tells the user of each denial.
//!
//! Callers record the outcome in the audit log, which also counts the denials for `--fail-on-denial`.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use picket_policy::{Decision, EditError, Grant, Layer, PolicyError, PolicyFile, Remedy, Verdict, ZoneId};

use crate::files::{self, FileError};
use crate::paths::Paths;
use crate::stored;
use crate::user::{Question, Topic, User};

/// Within this time the user is told of one denial once, and of at most [`NOTICES`] denials.
const QUIET: Duration = Duration::from_secs(10);
const NOTICES: usize = 10;

/// Something that a zone or the model wants to do.
#[derive(Clone, Debug)]
pub struct Request {
    pub verdict: Verdict,
    pub topic: Topic,
    /// The zone that connects, or in which the tool runs.
    pub zone: ZoneId,
    /// What the user should see before answering, such as a tool's input.
    pub detail: String,
}

/// Permission, with the rule or the answer that gave it.
#[derive(Clone, Debug)]
pub struct Approval {
    pub rule: String,
}

/// Shown as the sentence for the model: what was denied, by which rule, and what allows it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Denial {
    /// The rule or the answer that decided, for the audit log.
    pub rule: String,
    pub message: String,
}

impl From<&Verdict> for Denial {
    fn from(verdict: &Verdict) -> Self {
        Self { rule: verdict.reason(), message: verdict.to_string() }
    }
}

impl Denial {
    /// Names the package that was denied, where a zone of its own makes that known.
    #[must_use]
    pub fn of(self, zone: ZoneId) -> Self {
        if zone.holds.is_empty() { self } else { Self { message: format!("{}: {}", zone.holds, self.message), ..self } }
    }

    fn unapproved(verdict: &Verdict, because: &str) -> Self {
        let remedy = verdict.remedy.as_ref().map(|remedy| format!(" {remedy}")).unwrap_or_default();
        let rule = verdict.reason();
        let message = format!("Policy denies {}: {rule}, and {because}.{remedy}", verdict.subject);
        Self { rule: format!("{rule}, and {because}"), message }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Once,
    Session,
    Always,
    No,
}

impl Answer {
    fn label(self) -> &'static str {
        match self {
            Self::Once => "Once",
            Self::Session => "For this session",
            Self::Always => "Always",
            Self::No => "No",
        }
    }
}

#[derive(Clone)]
pub struct Approvals(Arc<Shared>);

struct Shared {
    paths: Paths,
    user: Arc<dyn User>,
    /// What the user approved: a subject for one zone, or with "always" a grant, by its command.
    approved: Mutex<HashSet<(Option<ZoneId>, String)>>,
    /// Held while a question is open. It keeps the last "no".
    asking: tokio::sync::Mutex<Option<(Instant, Request)>>,
    told: Mutex<VecDeque<(Instant, String)>>,
}

impl Approvals {
    pub fn new(paths: &Paths, user: Arc<dyn User>) -> Self {
        let (approved, asking, told) = Default::default();
        Self(Arc::new(Shared { paths: paths.clone(), user, approved, asking, told }))
    }

    /// Dropping the future withdraws its question.
    pub async fn check(&self, request: Request) -> Result<Approval, Denial> {
        let verdict = &request.verdict;
        let denial = match verdict.decision {
            Decision::Allow => return Ok(Approval { rule: verdict.reason() }),
            Decision::Deny => Denial::from(verdict),
            Decision::Ask if !self.0.user.is_present() => Denial::unapproved(verdict, "nobody is there to ask"),
            Decision::Ask => {
                let approval = self.ask(&request).await;
                return approval.ok_or_else(|| Denial::unapproved(verdict, "the user said no").of(request.zone));
            }
        };
        let denial = denial.of(request.zone);
        self.tell(request.topic, &denial.message);
        Err(denial)
    }

    /// Forgets the answers "for this session".
    pub fn end_session(&self) {
        self.0.approved.lock().retain(|(zone, _)| zone.is_none());
    }

    /// Warns the user, unless they have just heard the same or a zone floods them.
    pub fn tell(&self, topic: Topic, text: &str) {
        {
            let mut told = self.0.told.lock();
            told.retain(|(when, _)| when.elapsed() < QUIET);
            if told.len() >= NOTICES || told.iter().any(|(_, earlier)| earlier == text) {
                return;
            }
            told.push_back((Instant::now(), text.to_owned()));
        }
        self.0.user.warn(topic, text.to_owned());
    }

    async fn ask(&self, request: &Request) -> Option<Approval> {
        let Request { verdict, topic, zone, detail } = request;
        if let Some(approval) = self.earlier_approval(request) {
            return Some(approval);
        }
        let arrived = Instant::now();
        let mut last_refusal = self.0.asking.lock().await;
        // Parallel connections to one host wait behind one question, and share its answer unless that was "once".
        if let Some(approval) = self.earlier_approval(request) {
            return Some(approval);
        }
        let is_same =
            |other: &Request| (other.zone, &other.verdict.subject, &other.detail) == (*zone, &verdict.subject, detail);
        if last_refusal.as_ref().is_some_and(|(when, refused)| *when > arrived && is_same(refused)) {
            return None;
        }

        let grant = match &verdict.remedy {
            Some(Remedy::Grant(grant)) => Some(grant),
            _ => None,
        };
        let mut answers = vec![Answer::Once, Answer::Session, Answer::Always, Answer::No];
        answers.retain(|answer| *answer != Answer::Always || grant.is_some());
        let title = match topic {
            Topic::Network => format!("Let the {} connect to {}?", zone.title(), verdict.subject),
            _ => format!("Run {} in the {}?", verdict.subject, zone.title()),
        };
        let question = Question {
            topic: *topic,
            asker: Some(*zone),
            title,
            detail: format!("{detail}\n\nAsked because {}.", verdict.reason()).trim_start().to_owned(),
            choices: answers.iter().map(|answer| answer.label().to_owned()).collect(),
            safe_choice: answers.len() - 1,
        };
        let choice = self.0.user.choose(question).await;
        let answer = choice.and_then(|index| answers.get(index).copied()).unwrap_or(Answer::No);
        match (answer, grant) {
            (Answer::No, _) => {
                *last_refusal = Some((Instant::now(), request.clone()));
                return None;
            }
            (Answer::Once, _) => {}
            (Answer::Session, _) | (Answer::Always, None) => {
                self.0.approved.lock().insert((Some(*zone), verdict.subject.clone()));
            }
            (Answer::Always, Some(grant)) => {
                self.0.approved.lock().insert((None, grant.command()));
                if let Err(error) = save_grants(&self.0.paths, std::slice::from_ref(grant), None) {
                    self.0.user.warn(*topic, format!("{error}. The answer holds for this run only."));
                }
            }
        }
        Some(Approval { rule: format!("the user approved it: {}", answer.label().to_lowercase()) })
    }

    /// What the user has approved beyond one use.
    pub fn given(&self) -> Vec<String> {
        let describe = |(zone, what): &(Option<ZoneId>, String)| match zone {
            Some(zone) => format!("{what} in the {}, for this session", zone.title()),
            None => format!("{}, always", what.trim_start_matches("pi policy allow ")),
        };
        let mut given: Vec<_> = self.0.approved.lock().iter().map(describe).collect();
        given.sort();
        given
    }

    fn earlier_approval(&self, request: &Request) -> Option<Approval> {
        let approved = self.0.approved.lock();
        let is_granted = matches!(&request.verdict.remedy, Some(Remedy::Grant(grant)) if approved.contains(&(None, grant.command())));
        (is_granted || approved.contains(&(Some(request.zone), request.verdict.subject.clone())))
            .then(|| Approval { rule: "the user approved it earlier".to_owned() })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error("cannot add to {}: {cause}", path.display())]
    Edit { path: PathBuf, cause: EditError },
}

/// The user's layer of the policy.
pub fn user_policy_path(paths: &Paths) -> PathBuf {
    paths.agent.join("policy.toml")
}

/// Adds grants to the user's policy, for one project or for all. A file that is or would be invalid stays as it is.
pub fn save_grants(paths: &Paths, grants: &[Grant], project: Option<&Path>) -> Result<(), SaveError> {
    let path = user_policy_path(paths);
    let _lock = stored::lock(&paths.state().join("policy"))?;

    let mut text = files::read_text(&path)?.unwrap_or_default();
    PolicyFile::parse(Layer::User, &path, &text)?;
    for grant in grants {
        text = grant.add_to(&text, project).map_err(|cause| SaveError::Edit { path: path.clone(), cause })?;
    }
    PolicyFile::parse(Layer::User, &path, &text)?;
    Ok(files::write_atomic(&path, text.as_bytes())?)
}
