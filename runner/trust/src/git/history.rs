//! Which commits are the user's. What such a commit holds, the host writes for a zone without a question.
//!
//! A zone can forge refs and objects. So each ref's tip is noted when it is first seen, in `history/KEY.json`, as the
//! user's if no zone could have made it. A commit is the user's when one of their tips leads to it, and not through a
//! commit that zones had made before.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gix_hash::ObjectId;
use serde::{Deserialize, Serialize};

use super::{Objects, Refs, TreeEntry};
use crate::paths::{Paths, project_key};
use crate::stored::{self, StoredError};
use crate::view::Trees;

/// Past this, a search has found nothing, and the user is asked.
const PATIENCE: Duration = Duration::from_secs(5);
/// How many commits behind new tips are noted as zones' too.
const MOST_ANCESTORS: usize = 1000;
/// Past this many tips, the user's own that no ref has any longer are forgotten.
const MOST_TIPS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Maker {
    User,
    Zones,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    /// In the order in which they were first seen.
    tips: Vec<(String, Maker)>,
    /// Whether zones may have made refs that could not be read then.
    is_doubtful: bool,
}

pub struct History {
    file: PathBuf,
    trees: Trees,
    common: PathBuf,
}

impl History {
    pub fn of(paths: &Paths, trees: &Trees, common: &Path) -> Self {
        let file = paths.state().join("history").join(format!("{}.json", project_key(common)));
        Self { file, trees: trees.clone(), common: common.to_owned() }
    }

    /// Notes the tips that are new. Writes only when there are some.
    pub fn note_tips(&self, maker: Maker) -> Result<(), StoredError> {
        let refs = Refs::read(&self.trees, &self.common).ok();
        self.change(|seen| match &refs {
            Some(refs) => {
                let maker = if std::mem::take(&mut seen.is_doubtful) { Maker::Zones } else { maker };
                self.add(seen, refs.0.values().copied().collect(), maker);
            }
            None => seen.is_doubtful |= maker == Maker::Zones,
        })
    }

    /// Notes a commit that zones made elsewhere, before a ref here gets it.
    pub fn note_brought(&self, tip: ObjectId) -> Result<(), StoredError> {
        self.change(|seen| self.add(seen, VecDeque::from([tip]), Maker::Zones))
    }

    fn change(&self, edit: impl Fn(&mut Seen)) -> Result<(), StoredError> {
        let before: Seen = stored::load(&self.file)?.unwrap_or_default();
        let mut after = before.clone();
        edit(&mut after);
        if after == before {
            return Ok(());
        }
        stored::update(&self.file, |seen: &mut Seen| {
            if *seen == before {
                *seen = after
            } else {
                edit(seen)
            }
            Ok(())
        })
    }

    fn add(&self, seen: &mut Seen, mut waiting: VecDeque<ObjectId>, maker: Maker) {
        if maker == Maker::User && seen.tips.len() > MOST_TIPS {
            let current: HashSet<_> = waiting.iter().map(ObjectId::to_string).collect();
            seen.tips.retain(|(id, maker)| *maker == Maker::Zones || current.contains(id));
        }
        let mut known: HashSet<_> = seen.tips.iter().map(|(id, _)| id.clone()).collect();
        let (mut objects, mut walked) = (None, 0);
        while let Some(id) = waiting.pop_front() {
            if !known.insert(id.to_string()) {
                continue;
            }
            seen.tips.push((id.to_string(), maker));
            if maker == Maker::Zones && walked < MOST_ANCESTORS {
                walked += 1;
                let objects = objects.get_or_insert_with(|| Objects::open(&self.trees, &self.common));
                waiting.extend(
                    objects.commit(id).into_iter().flat_map(|(id, commit)| [id].into_iter().chain(commit.parents)),
                );
            }
        }
    }

    /// Whether a commit of the user's has something at `path` that `fits`. Blocks.
    pub fn holds(&self, path: &Path, fits: impl Fn(&TreeEntry) -> bool) -> Result<bool, StoredError> {
        let seen: Seen = stored::load(&self.file)?.unwrap_or_default();
        let made_by = |wanted| {
            let tips = seen.tips.iter().enumerate().filter(move |(_, (_, maker))| *maker == wanted);
            tips.filter_map(|(when, (id, _))| Some((id.parse::<ObjectId>().ok()?, when)))
        };
        let of_zones: HashMap<_, _> = made_by(Maker::Zones).collect();
        let first_of_zones = of_zones.values().copied().min().unwrap_or(usize::MAX);
        let (objects, started) = (&mut Objects::open(&self.trees, &self.common), Instant::now());
        let has_it =
            |objects: &mut Objects, tree| objects.entry(tree, path).ok().map(|found| found.as_ref().is_some_and(&fits));

        let (mut waiting, mut visited) = (made_by(Maker::User).collect::<VecDeque<_>>(), HashMap::new());
        while let Some((id, when)) = waiting.pop_front().filter(|_| started.elapsed() < PATIENCE) {
            // Tips from before any zone's are alike, so the history that they share is walked once.
            let when = if when < first_of_zones { 0 } else { when + 1 };
            if of_zones.get(&id).is_some_and(|made| *made < when) || visited.get(&id).is_some_and(|it| *it <= when) {
                continue;
            }
            visited.insert(id, when);
            let Ok((_, commit)) = objects.commit(id) else { continue };
            if has_it(objects, commit.tree) == Some(true) {
                // On top of a zone's commit, the user's holds whatever that one brought.
                let lacks = |parent: &ObjectId| {
                    objects.commit(*parent).is_ok_and(|(_, parent)| has_it(objects, parent.tree) == Some(false))
                };
                if when == 0 || commit.parents.iter().all(lacks) {
                    return Ok(true);
                }
            }
            waiting.extend(commit.parents.into_iter().map(|parent| (parent, when.saturating_sub(1))));
        }
        Ok(false)
    }
}
