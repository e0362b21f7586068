//! What a survey rests on. With it, a change in one folder costs a look at that folder, not a new survey.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;

use super::{Stamp, Trees};

#[derive(Default)]
pub struct Footing {
    /// By folder, the entries that were asked about. `None` for one whose answer cannot be relied on.
    asked: HashMap<PathBuf, HashMap<OsString, Option<Sign>>>,
    /// The folders of which every entry counts.
    listed: HashSet<PathBuf>,
}

#[derive(Clone, Copy)]
enum Sign {
    Absent,
    /// With its mode. What it holds may change.
    Folder(Stamp, u32),
    Other(Stamp),
}

impl Sign {
    fn of(trees: &Trees, path: &Path) -> Option<Self> {
        Some(match trees.metadata(path).ok()? {
            None => Self::Absent,
            Some(found) if found.is_dir() => Self::Folder(Stamp::of(&found), found.mode()),
            Some(found) => Self::Other(Stamp::of(&found)),
        })
    }

    fn is_still(self, now: Self) -> bool {
        match (self, now) {
            (Self::Absent, Self::Absent) => true,
            (Self::Folder(before, mode), Self::Folder(now, new_mode)) => {
                before.holds_mount(&now, true) && mode == new_mode
            }
            (Self::Other(before), Self::Other(now)) => before == now,
            _ => false,
        }
    }
}

impl Footing {
    /// Notes what is at `path` and above it, just before or just after it is used.
    pub fn ask(&mut self, trees: &Trees, path: &Path) {
        for (folder, name) in path.ancestors().map_while(|part| part.parent().zip(part.file_name())) {
            if self.asked.get(folder).is_some_and(|names| names.contains_key(name)) {
                return;
            }
            // What has only just changed may have been something else when it was used.
            let sign = Sign::of(trees, &folder.join(name)).filter(|sign| match sign {
                Sign::Absent => true,
                Sign::Folder(stamp, _) | Sign::Other(stamp) => stamp.settled().is_some(),
            });
            self.asked.entry(folder.to_owned()).or_default().insert(name.to_owned(), sign);
        }
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        let sign = path.parent().zip(path.file_name()).and_then(|(folder, name)| *self.asked.get(folder)?.get(name)?);
        matches!(sign, Some(Sign::Folder(..)))
    }

    pub fn list(&mut self, folder: &Path) {
        self.listed.insert(folder.to_owned());
    }

    /// Whether a change at `path` could change the survey.
    pub fn bears_on(&self, path: &Path) -> bool {
        path.parent().zip(path.file_name()).is_some_and(|(folder, name)| {
            self.listed.contains(folder) || self.asked.get(folder).is_some_and(|names| names.contains_key(name))
        })
    }

    /// Whether all that was asked about in `folder` is as it was.
    pub fn holds_in(&self, trees: &Trees, folder: &Path) -> bool {
        let is_same = |(name, sign): (&OsString, &Option<Sign>)| {
            sign.zip(Sign::of(trees, &folder.join(name))).is_some_and(|(before, now)| before.is_still(now))
        };
        !self.listed.contains(folder) && self.asked.get(folder).into_iter().flatten().all(is_same)
    }
}
