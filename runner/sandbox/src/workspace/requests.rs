//! A write to a covered file, as a request. The host judges the content and writes it in place, so the cover stays on.

use std::io;
use std::path::{Path, PathBuf};

use picket_policy::ZoneId;
use picket_trust::audit::Event;
use picket_trust::tree::printable;
use picket_trust::user::{Question, Topic};
use picket_trust::view::git_config::GitConfig;
use picket_trust::view::survey::Item;
use picket_trust::view::{Sight, Trees, redaction};

use super::content::{Content, Form};
use super::covers::Kind;
use super::guard::Writers;
use super::{Mounted, WorkspaceError};

/// After this many in one run, what is refused is no longer kept or asked about.
const MOST_HELD: usize = 100;

pub(super) enum Wish {
    Write(Content),
    /// Changes nothing. Asks whether a `Write` or a `Remove` would be judged at all.
    Replace,
    Remove,
    Move(PathBuf),
    MakeFolder,
    RemoveFolder,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the sandbox cannot write there")]
    Covered,
    #[error(
        "{path} is unchanged: the host runs it by itself, and {because}. The new content is in quarantine. To take it, \
         the user runs on the host: pi quarantine restore {id}"
    )]
    Held { path: String, because: &'static str, id: String },
    #[error("{path} is unchanged: {because}. Ask the user to make this change on the host.")]
    Declined { path: String, because: &'static str },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Host(#[from] WorkspaceError),
}

fn host(error: impl Into<WorkspaceError>) -> Refusal {
    error.into().into()
}

/// What a request is about.
#[derive(PartialEq)]
enum Target {
    /// No cover is over it, and the host does not run it.
    Open,
    /// A file that the host does not run, in an editor's folder that is covered whole.
    Neighbour,
    HostRun,
    Redacted,
    /// Hidden and tracked, beneath this cover.
    Committed(PathBuf),
    Private,
    Closed,
}

impl Mounted {
    /// Writes a file for the `edit` and `write` tools. `None` when that is not the host's affair, and the zone should try.
    pub async fn write_for(&self, zone: ZoneId, real: &Path, bytes: &[u8]) -> Option<Result<(), Refusal>> {
        let path = self.resolve(real)?;
        matches!(self.target(&path).ok()?, Target::HostRun | Target::Redacted | Target::Neighbour).then_some(())?;
        let present = Content::read(self.trees(), &path).ok().flatten();
        let form = present.map(|present| present.form).filter(|form| *form != Form::Link).unwrap_or(Form::Plain);
        Some(self.request(zone, &path, Wish::Write(Content { form, bytes: bytes.to_vec() })).await)
    }

    /// Whether the host may run `content` at `path`, as far as this run can tell without asking. Blocks.
    pub fn vouches_for(&self, path: &Path, content: &Content) -> bool {
        let state = self.state.lock();
        let (known, survey) = (&state.baseline.known, &state.findings.survey);
        state.baseline.covers.over(path).is_some_and(|(at, cover)| at != path && cover.kind == Kind::ReadOnly)
            || self.bench().reason_to_accept(known, survey, path, known.last(path), content).is_some()
    }

    pub(super) async fn request(&self, zone: ZoneId, path: &Path, wish: Wish) -> Result<(), Refusal> {
        let path = &self.resolve(path).ok_or(Refusal::Covered)?;
        if let Wish::RemoveFolder = wish {
            return self.remove_folder(path);
        }
        let _turn = self.asking.lock().await;
        self.refresh()?;
        match (wish, self.target(path)?) {
            (Wish::Move(to), from) => self.rename(zone, path, from, &self.resolve(&to).ok_or(Refusal::Covered)?).await,
            (_, Target::Open | Target::Private | Target::Closed) | (Wish::RemoveFolder, _) => Err(Refusal::Covered),
            (Wish::Replace, _) => Ok(()),
            (Wish::MakeFolder, Target::Committed(cover)) => {
                Ok(self.state.lock().copies.with(&cover, path, Trees::make_folder)?)
            }
            (Wish::MakeFolder, _) => Ok(self.trees().make_folder(path)?),
            (Wish::Write(content), target) => self.change(zone, path, target, Some(content)).await,
            (Wish::Remove, target) => self.change(zone, path, target, None).await,
        }
    }

    fn trees(&self) -> &Trees {
        &self.view.extent().writable
    }

    /// The path without links, but for one at its end.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let path = self.trees().follow(path.parent()?).ok()?.end?.join(path.file_name()?);
        (self.view.extent().is_writable(&path) && self.state.lock().stored.is_some()).then_some(path)
    }

    fn target(&self, path: &Path) -> Result<Target, Refusal> {
        let (sight, state) = (self.view.classify(path).map_err(host)?.sight, self.state.lock());
        let cover = state.covers.over(path);
        let is_plain_name =
            path.extension().is_some() && !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".");
        Ok(match (sight, cover) {
            (Sight::Open, None) => Target::Open,
            // A rule that names a link covers what that leads to.
            (Sight::Open | Sight::HostRun, Some((_, cover))) if cover.kind == Kind::Private => Target::Private,
            (Sight::Open, Some((_, cover))) if cover.kind != Kind::ReadOnly => Target::Closed,
            (Sight::Open, Some((at, _))) if path.parent() == Some(at) && is_plain_name => Target::Neighbour,
            (Sight::Open | Sight::HostRun, _) => Target::HostRun,
            (Sight::Redacted, _) => Target::Redacted,
            (Sight::Hidden, Some((at, _))) if state.copies.has(at) => Target::Committed(at.to_owned()),
            (Sight::Private, _) => Target::Private,
            (Sight::ReadOnly | Sight::Hidden | Sight::Closed | Sight::Outside, _) => Target::Closed,
        })
    }

    /// With no content, the file is removed.
    async fn change(&self, zone: ZoneId, path: &Path, target: Target, wanted: Option<Content>) -> Result<(), Refusal> {
        let (present, name) = (Content::read(self.trees(), path)?, printable(self.view.relative(path)));
        let wanted = match (wanted, &present) {
            (Some(wanted), Some(real)) if target == Target::Redacted => {
                let bytes = redaction::with_changes(&real.bytes, &wanted.bytes).ok_or(Refusal::Covered)?;
                Some(Content { form: real.form, bytes })
            }
            (wanted, _) => wanted,
        };
        let rule = match (self.reason_to_grant(path, &target, present.as_ref(), wanted.as_ref()), &target) {
            (Some(rule), _) => rule,
            (None, Target::Committed(_)) => {
                let because = "it is hidden, so it can only go from one committed version to another";
                return Err(self.declined(zone, path, Refusal::Declined { path: name, because }));
            }
            (None, _) => self.ask(zone, path, name, present.as_ref(), wanted.as_ref()).await?,
        };

        let state = &mut *self.state.lock();
        if state.stored.is_none() || Content::read(self.trees(), path)? != present {
            return Err(io::Error::other("it has changed on the host meanwhile").into());
        }
        let granted = Event::WriteGranted { zone, path: path.to_string_lossy().into_owned(), rule: rule.to_owned() };
        self.audit.record(granted).map_err(host)?;
        state.granted += 1;
        let is_on = !state.baseline.covers.loose(self.trees()).contains(&&path.to_owned());
        match (&wanted, &target) {
            (Some(content), _) => content.write(self.trees(), path)?,
            (None, _) => self.trees().entry(path).and_then(|(folder, name)| folder.remove_file(name))?,
        }
        if is_on {
            state.baseline.covers.restamp(self.trees(), path);
            state.covers.restamp(self.trees(), path);
        }
        match (target, wanted) {
            (Target::Committed(cover), Some(content)) => state.copies.put(&cover, path, &content)?,
            (Target::Committed(cover), None) if cover != path => state.copies.remove(&cover, path)?,
            (Target::Committed(_), None) => {}
            (_, wanted) => {
                state.made.extend(present.is_none().then(|| path.to_owned()));
                present.into_iter().chain(wanted).for_each(|content| state.baseline.accept(path, content));
                self.store(state).map_err(host)?;
            }
        }
        // Git reads its config again at once, so zones' copy of it cannot wait for the next call.
        Ok(self.catch_up(state)?)
    }

    fn reason_to_grant(
        &self,
        path: &Path,
        target: &Target,
        present: Option<&Content>,
        wanted: Option<&Content>,
    ) -> Option<&'static str> {
        let (state, bench) = (self.state.lock(), self.bench());
        let (known, survey) = (&state.baseline.known, &state.findings.survey);
        match (target, wanted) {
            (Target::Neighbour, wanted) if wanted.is_none_or(|it| it.form != Form::Link) => {
                Some("the host does not run it")
            }
            (Target::Committed(cover), _) => {
                let is_unedited =
                    state.copies.with(cover, path, Content::read).is_ok_and(|copy| copy.as_ref() == present);
                let is_known = wanted.or(present).is_some_and(|content| bench.is_committed(known, path, content));
                (is_unedited && is_known).then_some("a commit of the user's has it")
            }
            (Target::Redacted, Some(wanted)) if present.is_some_and(|present| misleads_credential(present, wanted)) => {
                None
            }
            (_, Some(wanted)) => bench.reason_to_accept(known, survey, path, present, wanted),
            (_, None) if state.made.contains(path) => Some("it was not there at the start"),
            (_, None)
                if self.is_of_another_worktree(path)
                    && survey.items.get(path) == Some(&Item::File { harmless: true }) =>
            {
                Some("it only points git to a folder")
            }
            (_, None) => bench.is_versioned(known, path).then_some("a commit of the user's has it"),
        }
    }

    fn is_of_another_worktree(&self, path: &Path) -> bool {
        [".git", "gitdir", "commondir"].iter().any(|name| path.ends_with(name))
            && path
                .parent()
                .is_some_and(|folder| folder != self.view.root().root() && folder != self.view.extent().git_dir)
    }

    async fn ask(
        &self,
        zone: ZoneId,
        path: &Path,
        name: String,
        present: Option<&Content>,
        wanted: Option<&Content>,
    ) -> Result<&'static str, Refusal> {
        let is_worn_out = self.state.lock().held >= MOST_HELD;
        // The lines around a change must not show a credential either.
        let shown = |content: &Content| match redaction::redacted(&content.bytes).filter(|_| path.ends_with("config")) {
            Some(text) => Content { form: content.form, bytes: text.into_bytes() },
            None => content.clone(),
        };
        let verb = if wanted.is_some() { "change" } else { "remove" };
        let question = Question {
            topic: Topic::Sandbox,
            asker: Some(zone),
            title: format!("Let the sandbox {verb} {name}? Your machine runs that file by itself."),
            detail: Content::diff(present.map(shown).as_ref(), wanted.map(shown).as_ref()),
            choices: vec!["No".to_owned(), format!("Yes, {verb} it")],
            safe_choice: 0,
        };
        let because = match self.user.is_present() {
            _ if is_worn_out => "this run has asked for too many such changes",
            true if self.user.choose(question).await == Some(1) => {
                self.quarantine.approve(wanted.map(|content| (path, content.digest()))).map_err(host)?;
                return Ok("the user approved it");
            }
            true => "the user said no",
            false => "nobody is there to ask",
        };
        let (Some(wanted), Some(tree), false) = (wanted, self.trees().holder(path), is_worn_out) else {
            return Err(self.declined(zone, path, Refusal::Declined { path: name, because }));
        };
        let held = Refusal::Held { id: self.quarantine.hold(tree, path, present, wanted)?.id, path: name, because };
        let state = &mut *self.state.lock();
        state.held += 1;
        self.tell(state, Topic::Quarantine, held.to_string());
        Err(held)
    }

    fn declined(&self, zone: ZoneId, path: &Path, refusal: Refusal) -> Refusal {
        let state = &mut *self.state.lock();
        state.held += 1;
        self.tell(state, Topic::Sandbox, refusal.to_string());
        let event = Event::WriteRefused { zone, path: path.to_string_lossy().into_owned(), rule: refusal.to_string() };
        self.audit.record(event).map_or_else(host, |()| refusal)
    }

    async fn rename(&self, zone: ZoneId, from: &Path, source: Target, to: &Path) -> Result<(), Refusal> {
        let (trees, is_judged) = (self.trees(), |it: &Target| matches!(it, Target::HostRun | Target::Neighbour));
        match (source, self.target(to)?) {
            // The two lie in different mounts only because a folder above one of them holds a cover.
            (Target::Open, Target::Open) => {
                let state = self.state.lock();
                // What changes while zones rest counts as the user's, and a request can outlast its sender.
                if state.writers != Writers::Zones || state.covers.any_within(from) || state.covers.any_within(to) {
                    return Err(Refusal::Covered);
                }
                let ((old_folder, old), (new_folder, new)) = (trees.entry(from)?, trees.entry(to)?);
                Ok(old_folder.rename(old, &new_folder, new)?)
            }
            (source, target) if source == Target::Open || is_judged(&source) => {
                let content = Content::read(trees, from).ok().flatten().ok_or(Refusal::Covered)?;
                match target {
                    Target::Open => self.move_out(zone, from, source, to, content).await,
                    Target::HostRun | Target::Neighbour | Target::Redacted => {
                        self.change(zone, to, target, Some(content)).await?;
                        match source {
                            Target::Open => {
                                Ok(trees.entry(from).and_then(|(folder, name)| folder.remove_file(name))?)
                            }
                            source => self.change(zone, from, source, None).await,
                        }
                    }
                    _ => Err(Refusal::Covered),
                }
            }
            _ => Err(Refusal::Covered),
        }
    }

    async fn move_out(
        &self,
        zone: ZoneId,
        from: &Path,
        source: Target,
        to: &Path,
        content: Content,
    ) -> Result<(), Refusal> {
        self.change(zone, from, source, None).await?;
        let (folder, name) = self.trees().entry(to)?;
        let _ = folder.remove_file(name);
        Ok(content.write(self.trees(), to)?)
    }

    /// A folder that has a cover on it stays until the run ends, so that the cover does.
    fn remove_folder(&self, path: &Path) -> Result<(), Refusal> {
        let (target, trees) = (self.target(path)?, self.trees());
        let state = &mut *self.state.lock();
        let remove = |trees: &Trees, path: &Path| trees.entry(path).and_then(|(above, name)| above.remove_dir(name));
        let is_cover = state.covers.over(path).is_some_and(|(at, _)| at == path);
        match target {
            Target::Private if is_cover => {}
            Target::Committed(cover) if !is_cover => return Ok(state.copies.with(&cover, path, remove)?),
            Target::Open | Target::HostRun | Target::Neighbour => {
                let children = trees.children(path).map_err(host)?;
                if children.iter().any(|child| !state.emptied.contains(child)) {
                    return Err(io::Error::from(rustix::io::Errno::NOTEMPTY).into());
                } else if children.is_empty() && !is_cover {
                    return Ok(remove(trees, path)?);
                }
            }
            _ => return Err(Refusal::Covered),
        }
        state.emptied.insert(path.to_owned());
        Ok(())
    }
}

/// Whether the host's git would send a credential that is bound to no address to a new one.
fn misleads_credential(present: &Content, wanted: &Content) -> bool {
    let (Some(old), Some(new)) = (GitConfig::parse(&present.bytes), GitConfig::parse(&wanted.bytes)) else {
        return true;
    };
    let is_new_address = |entry: &picket_trust::view::git_config::Entry| {
        entry.text().contains(':') && entry.name != "fetch" && old.0.iter().all(|known| known.value != entry.value)
    };
    redaction::has_unbound_credential(&old) && new.0.iter().any(is_new_address)
}
