//! Tells one state of a file from another without reading it.

use std::time::{Duration, SystemTime};

use cap_std::fs::{Metadata, MetadataExt};
use serde::{Deserialize, Serialize};

type Time = (i64, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    #[serde(default)]
    born: Option<Duration>,
    #[serde(default)]
    changed: Option<Time>,
    #[serde(default)]
    modified: Option<Time>,
}

impl Stamp {
    pub fn of(found: &Metadata) -> Self {
        Self {
            device: found.dev(),
            inode: found.ino(),
            born: found.created().ok().and_then(|born| born.into_std().duration_since(SystemTime::UNIX_EPOCH).ok()),
            changed: Some((found.ctime(), found.ctime_nsec())),
            modified: Some((found.mtime(), found.mtime_nsec())),
        }
    }

    /// When its content, its name or its mode last changed.
    pub fn changed(&self) -> Option<SystemTime> {
        let (seconds, nanos) = self.changed?;
        Some(SystemTime::UNIX_EPOCH + Duration::new(seconds.try_into().ok()?, nanos.try_into().ok()?))
    }

    /// `None` while the file is so fresh that a further change could leave its times as they are.
    pub fn settled(self) -> Option<Self> {
        let tick = if self.changed?.1 == 0 { Duration::from_secs(2) } else { Duration::from_millis(25) };
        (SystemTime::now() > self.changed()? + tick).then_some(self)
    }

    /// Whether a mount that was put on this file is still on `now`. An inode's number is soon used again, so the
    /// times decide: only a write in place moves them and keeps the mount.
    pub fn holds_mount(&self, now: &Self, is_folder: bool) -> bool {
        let is_same =
            (self.device, self.inode) == (now.device, now.inode) && self.born.is_none_or(|it| Some(it) == now.born);
        let is_untouched = self.changed.is_none_or(|changed| Some(changed) == now.changed);
        is_same && (is_folder || is_untouched || (self.born.is_some() && now.changed == now.modified))
    }
}
