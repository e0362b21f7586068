//! The questions that a trust decision puts to the user.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use picket_policy::{Level, ZoneId};

use super::{Grant, Project, Trust, TrustError, quoted};
use crate::tree::printable;
use crate::user::{Question, Topic, User};

/// Each answer, its level, and whether it is remembered. The first grants nothing.
const ANSWERS: [(&str, Level, bool); 6] = [
    ("Denied, this time", Level::Denied, false),
    ("Restricted, this time", Level::Restricted, false),
    ("Restricted, and remember", Level::Restricted, true),
    ("Trusted, this time", Level::Trusted, false),
    ("Trusted, and remember", Level::Trusted, true),
    ("Denied, and remember", Level::Denied, true),
];

/// Comes after those, so that their numbers are the same with and without it.
const STAGED: &str = "Trusted this time, in a staged copy that changes none of your files";

const LEVELS: &str = "Restricted: extensions get a read-only workspace, no network and no model calls.
Trusted: the whole extension API and your policy's grants. Still in a container, without keys.";

/// The offer of a staged run. The run says when it can be made, and learns here whether it was taken.
#[derive(Clone, Debug, Default)]
pub struct Staging(Arc<[AtomicBool; 2]>);

impl Staging {
    pub fn offer(&self, is_possible: bool) {
        self.0[0].store(is_possible, Ordering::Relaxed);
    }

    /// Whether it was taken since this was last asked.
    pub fn was_chosen(&self) -> bool {
        self.0[1].swap(false, Ordering::Relaxed)
    }

    fn is_offered(&self) -> bool {
        self.0[0].load(Ordering::Relaxed)
    }

    fn choose(&self) {
        self.0[1].store(true, Ordering::Relaxed);
    }
}

impl Trust {
    /// Shows the project, or what changed since `lapsed`. `None` when nobody answers.
    pub(super) async fn ask(
        &self,
        project: &Project,
        lapsed: Option<&Grant>,
        user: &dyn User,
    ) -> Result<Option<Level>, TrustError> {
        if !user.is_present() {
            return Ok(None);
        }
        let path = printable(project.path());
        let inspection = project.inspect()?;
        let (title, review) = match lapsed {
            None => (format!("Trust {path}?"), inspection.to_string()),
            Some(grant) => (
                format!("{path} changed since you made it {}. Trust it now?", grant.level),
                format!("{}{}", self.diff(project)?.text, inspection.requests()),
            ),
        };
        let answers: Vec<_> = ANSWERS.into_iter().filter(|(_, level, _)| *level <= project.cap()).collect();
        let staged = (self.staging.is_offered() && project.cap() == Level::Trusted).then_some(STAGED);
        let question = Question {
            topic: Topic::Trust,
            asker: None,
            title,
            detail: format!("{}\n\n{LEVELS}", review.trim_end()),
            choices: answers.iter().map(|(label, ..)| *label).chain(staged).map(str::to_owned).collect(),
            safe_choice: 0,
        };
        let choice = user.choose(question).await;
        if staged.is_some() && choice == Some(answers.len()) {
            self.staging.choose();
            return Ok(Some(Level::Trusted));
        }
        let Some(&(_, level, remember)) = choice.and_then(|index| answers.get(index)) else { return Ok(None) };
        if remember {
            self.try_to_remember(project, level, user);
        }
        Ok(Some(level))
    }

    /// A handler's `remember` is stored only on the user's word.
    pub(super) async fn offer_to_remember(
        &self,
        project: &Project,
        level: Level,
        user: &dyn User,
    ) -> Result<(), TrustError> {
        if !user.is_present() {
            let command = if level == Level::Denied { "deny" } else { "allow" };
            let path = quoted(project.path());
            let text = "An extension asked to remember its trust decision, and nobody is there to confirm that";
            user.warn(Topic::Trust, format!("{text}. To store it: pi trust {command} {path}"));
            return Ok(());
        }
        let question = Question {
            topic: Topic::Trust,
            asker: Some(ZoneId::USER),
            title: format!("An extension made {} {level}. Remember that?", printable(project.path())),
            detail: project.inspect()?.to_string(),
            choices: vec!["No, this time only".to_owned(), "Yes, remember".to_owned()],
            safe_choice: 0,
        };
        if user.choose(question).await == Some(1) {
            self.try_to_remember(project, level, user);
        }
        Ok(())
    }

    fn try_to_remember(&self, project: &Project, level: Level, user: &dyn User) {
        if let Err(error) = self.remember(project, level) {
            user.warn(Topic::Trust, format!("The decision holds for this run only: {error}"));
        }
    }
}
