//! The user's own editor. It runs on the host, so nothing of the workspace may decide what runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fs, io};

use picket_trust::files::{self, FileError};
use picket_trust::paths::Paths;
use picket_trust::value::host_path;

#[derive(Debug, thiserror::Error)]
pub enum EditorError {
    #[error("the editor command `{0}` cannot be read. Check its quotes in `externalEditor`, $VISUAL or $EDITOR")]
    Unreadable(String),
    #[error("the editor `{0}` was not found outside the workspace. Set `externalEditor`, $VISUAL or $EDITOR")]
    Missing(String),
    #[error("the editor command names {}, which the sandbox can write. Use one outside the workspace", .0.display())]
    InWorkspace(PathBuf),
    #[error("the editor did not start: {0}")]
    Start(#[from] io::Error),
    #[error("the editor failed ({0}), so the message is unchanged")]
    Failed(ExitStatus),
    #[error(transparent)]
    File(#[from] FileError),
}

pub struct ExternalEditor {
    program: PathBuf,
    arguments: Vec<String>,
    search_path: OsString,
}

impl ExternalEditor {
    pub fn find(setting: Option<String>, paths: &Paths, workspace: &Path) -> Result<Self, EditorError> {
        let named = [setting, env::var("VISUAL").ok(), env::var("EDITOR").ok()];
        let command =
            named.into_iter().flatten().find(|command| !command.trim().is_empty()).unwrap_or_else(|| "nano".into());
        let words = shlex::split(&command).unwrap_or_default();
        let (name, arguments) = words.split_first().ok_or_else(|| EditorError::Unreadable(command.clone()))?;
        // Every step of a path counts: a link in the workspace can be pointed elsewhere at any moment.
        let is_inside = |path: &Path| {
            path.ancestors().any(|step| step.canonicalize().is_ok_and(|real| real.starts_with(workspace)))
        };
        let search_path = host_path(paths, workspace);
        let program = env::split_paths(&search_path).map(|folder| folder.join(name)).find(|program| program.is_file());
        let program = program.ok_or_else(|| EditorError::Missing(name.clone()))?;
        let mut named = arguments.iter().map(PathBuf::from).filter(|path| path.is_absolute()).chain([program.clone()]);
        if let Some(path) = named.find(|path| is_inside(path)) {
            return Err(EditorError::InWorkspace(path));
        }
        Ok(Self { program, arguments: arguments.to_vec(), search_path })
    }

    /// Edits `text` in an empty folder under `state`, which is also the editor's current folder.
    pub async fn edit(&self, text: &str, state: &Path) -> Result<String, EditorError> {
        files::create_private_dir(state)?;
        let folder = tempfile::Builder::new().prefix("draft-").tempdir_in(state).map_err(FileError::writing(state))?;
        let file = folder.path().join("message.md");
        fs::write(&file, text).map_err(FileError::writing(&file))?;
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(&self.arguments)
            .arg(&file)
            .current_dir(&folder)
            .env("PATH", &self.search_path)
            .env("PWD", folder.path());
        let status = command.status().await?;
        if !status.success() {
            return Err(EditorError::Failed(status));
        }
        Ok(files::read_text(&file)?.unwrap_or_default().trim_end_matches(['\r', '\n']).to_owned())
    }
}
