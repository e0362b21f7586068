//! Copies an extension's files from the host's home into a zone's, never Pi's credentials.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{OpenOptions, OpenOptionsExt};
use picket_policy::ZoneId;
use picket_trust::files::{Beneath, FileError, create_private_dir};
use picket_trust::paths::Paths;
use serde::Serialize;

use crate::{Identity, homes};

/// The files of the agent folder that can hold keys or tokens. Their backups, such as `auth.json.bak`, count too.
const CREDENTIALS: [&str; 4] = ["auth.json", "oauth.json", "mcp-auth.json", "models.json"];

/// What Pi or Picket keeps in the agent folder, by the name before the first dot. The rest is an extension's.
const KNOWN: &str = "AGENTS APPEND_SYSTEM CLAUDE SYSTEM agent auth bin extensions git keybindings mcp mcp-auth models \
                     models-store npm oauth picket policy prompts sessions settings skills themes tools trust";

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{} is not imported: {reason}", path.display())]
    Refused { path: PathBuf, reason: &'static str },
    #[error(transparent)]
    File(#[from] FileError),
}

#[derive(Debug, Serialize)]
pub struct Imported {
    /// Where it is now, from the zone's home.
    pub target: PathBuf,
    pub files: usize,
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, Serialize)]
pub struct Skipped {
    pub path: PathBuf,
    pub reason: &'static str,
}

/// Copies the file or folder at the absolute `path` to the same place in the zone's home. `path` itself may be a link;
/// links inside it are skipped. Files that the zone has already stay, unless `replace` is set.
pub fn import(paths: &Paths, zone: ZoneId, path: &Path, replace: bool) -> Result<Imported, ImportError> {
    let refused = |reason| ImportError::Refused { path: path.to_owned(), reason };
    let real = fs::canonicalize(path).map_err(FileError::reading(path))?;
    let target = place_of(paths, path).ok_or_else(|| refused("name a file or folder inside your home folder"))?;
    let home = homes::user_home(paths, zone);
    create_private_dir(&home)?;
    let mut copier = Copier {
        home: Beneath::open(&home)?,
        withheld: withheld(paths)?,
        replace,
        outcome: Imported { target: Path::new("~").join(&target), files: 0, skipped: Vec::new() },
    };
    let reason_at = |path: &Path| copier.reason_to_withhold(&fs::metadata(path).ok()?);
    if let Some(reason) = real.ancestors().find_map(reason_at) {
        return Err(refused(reason));
    }
    copier.copy(&real, &target)?;
    homes::note_given(&home, &target)?;
    Ok(copier.outcome)
}

/// The pointer to `pi sandbox import`, for the user zone's first start on a host where extensions have run before.
pub fn first_run_advice(paths: &Paths) -> Option<String> {
    if homes::user_home(paths, ZoneId::USER).exists() {
        return None;
    }
    let example = extension_data(paths).into_iter().next();
    let has_packages = ["npm", "git"].iter().any(|folder| paths.agent.join(folder).exists());
    let path = example.map(|path| path.display().to_string()).or_else(|| has_packages.then(|| "PATH".to_owned()))?;
    Some(format!(
        "Your extensions run with a home of their own. To bring their settings or data along: pi sandbox import {path}"
    ))
}

/// The files and folders beside Pi's own, which extensions will have left there.
pub fn extension_data(paths: &Paths) -> Vec<PathBuf> {
    let is_foreign = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.split('.').next().is_some_and(|stem| !stem.is_empty() && !KNOWN.split(' ').any(|known| known == stem))
    };
    let folders = [paths.agent.clone(), paths.home.join(".pi")];
    folders.iter().flat_map(|folder| homes::children(folder)).flatten().filter(is_foreign).collect()
}

fn place_of(paths: &Paths, path: &Path) -> Option<PathBuf> {
    // The last name is kept as given: an extension looks for its file under the link's name.
    let path = fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?);
    let beneath = |folder: &Path| Some(path.strip_prefix(fs::canonicalize(folder).ok()?).ok()?.to_owned());
    let in_agent = beneath(&paths.agent).map(|rest| Path::new(".pi/agent").join(rest));
    let place: PathBuf = in_agent.or_else(|| beneath(&paths.home))?.components().collect();
    (!place.as_os_str().is_empty()).then_some(place)
}

/// By identity, so that no link or other name gets around it.
fn withheld(paths: &Paths) -> Result<Vec<(Identity, &'static str)>, FileError> {
    let is_credential = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        CREDENTIALS.iter().any(|credential| name.starts_with(credential))
    };
    let mut files = homes::children(&paths.agent)?;
    files.extend(homes::children(&paths.home.join(".pi/agent"))?);
    let credentials = files.into_iter().filter(is_credential).map(|path| (path, "it can hold Pi's credentials"));
    let folders =
        [(paths.state(), "it is Picket's own state"), (paths.agent.join("sessions"), "it holds Pi's sessions")];
    let identify = |(path, reason)| Some((Identity::of(&fs::metadata::<PathBuf>(path).ok()?), reason));
    Ok(credentials.chain(folders).filter_map(identify).collect())
}

struct Copier {
    home: Beneath,
    withheld: Vec<(Identity, &'static str)>,
    replace: bool,
    outcome: Imported,
}

impl Copier {
    fn reason_to_withhold(&self, metadata: &Metadata) -> Option<&'static str> {
        self.withheld.iter().find(|(identity, _)| *identity == Identity::of(metadata)).map(|(_, reason)| *reason)
    }

    fn copy(&mut self, source: &Path, target: &Path) -> Result<(), FileError> {
        let metadata = fs::symlink_metadata(source).map_err(FileError::reading(source))?;
        let reason = if let Some(reason) = self.reason_to_withhold(&metadata) {
            reason
        } else if metadata.is_dir() {
            let copy = |child: &PathBuf| self.copy(child, &target.join(child.file_name().unwrap_or_default()));
            return homes::children(source)?.iter().try_for_each(copy);
        } else if !metadata.is_file() {
            "it is a link or a special file"
        } else if !self.replace && self.home.dir().symlink_metadata(target).is_ok() {
            "the zone has this file already; --force replaces it"
        } else {
            let content = File::open(source).map_err(FileError::reading(source))?;
            self.put(content, metadata.mode(), target).map_err(FileError::writing(&self.home.root().join(target)))?;
            self.outcome.files += 1;
            return Ok(());
        };
        self.outcome.skipped.push(Skipped { path: source.to_owned(), reason });
        Ok(())
    }

    /// Writes a new file and renames it, since the zone may have left a link or a FIFO under the name.
    fn put(&self, mut content: File, mode: u32, target: &Path) -> io::Result<()> {
        let home = self.home.dir();
        let draft = target.with_file_name(format!(".import-{}", uuid::Uuid::new_v4()));
        home.create_dir_all(target.parent().unwrap_or(Path::new("")))?;
        let mut file = home.open_with(&draft, OpenOptions::new().write(true).create_new(true).mode(mode & 0o777))?;
        let placed = io::copy(&mut content, &mut file).and_then(|_| home.rename(&draft, home, target));
        placed.inspect_err(|_| drop(home.remove_file(&draft)))
    }
}
