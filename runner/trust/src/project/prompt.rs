//! The questions that a trust decision puts to the user.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use picket_policy::{Level, ZoneId};

use super::{EDITS_CHOICE, Grant, Project, Trust, TrustError, quoted};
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

enum Answer {
    /// With whether it is remembered.
    Level(Level, bool),
    Staged,
    Edits,
    Show,
}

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
        let plain = ANSWERS.into_iter().filter(|(_, level, _)| *level <= project.cap());
        let mut answers: Vec<_> =
            plain.map(|(label, level, remember)| (label, Answer::Level(level, remember))).collect();
        let folder = Some(project.path().join(".pi/extensions")).filter(|folder| folder.is_dir());
        let edits = self.edits.offer_of(folder).filter(|_| project.cap() == Level::Trusted);
        answers
            .extend((self.staging.is_offered() && project.cap() == Level::Trusted).then_some((STAGED, Answer::Staged)));
        answers.extend(edits.is_some().then_some((EDITS_CHOICE, Answer::Edits)));
        answers.extend(lapsed.is_none().then_some(("Show the code", Answer::Show)));
        let meaning = edits.as_ref().map(|(_, text)| format!("\n{text}")).unwrap_or_default();
        let mut question = Question {
            topic: Topic::Trust,
            asker: None,
            title,
            detail: format!("{}\n\n{LEVELS}{meaning}", review.trim_end()),
            choices: answers.iter().map(|(label, _)| (*label).to_owned()).collect(),
            safe_choice: 0,
        };
        let (level, remember) = loop {
            match user.choose(question.clone()).await.and_then(|index| answers.get(index)) {
                None => return Ok(None),
                Some((_, Answer::Level(level, remember))) => break (*level, *remember),
                Some((_, Answer::Staged)) => {
                    self.staging.choose();
                    break (Level::Trusted, false);
                }
                Some((_, Answer::Edits)) => {
                    edits.into_iter().for_each(|(folders, _)| self.edits.choose(folders));
                    break (Level::Trusted, lapsed.is_some_and(|grant| grant.level == Level::Trusted));
                }
                Some((_, Answer::Show)) => {
                    question.detail.insert_str(0, &format!("{}\n", project.code()?));
                    question.choices.pop();
                    answers.pop();
                }
            }
        };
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

    pub(super) fn try_to_remember(&self, project: &Project, level: Level, user: &dyn User) {
        if let Err(error) = self.remember(project, level) {
            user.warn(Topic::Trust, format!("The decision holds for this run only: {error}"));
        }
    }
}
