//! How a project's language is told, and where the user's toolchain for it is.

use std::fs;
use std::path::{Path, PathBuf};

use picket_policy::{Grant, Toolchain};
use picket_trust::files::Beneath;
use picket_trust::paths::Paths;
use picket_trust::value::host_path;

use picket_run::registry::{Registry, ask};

/// Where installers keep a token inside a toolchain's own folder.
const CREDENTIALS: [&str; 5] = ["etc/npmrc", "credentials", "credentials.toml", ".netrc", ".npmrc"];

#[derive(Clone, Copy, Debug)]
pub(super) enum Language {
    Rust,
    Python,
    Node,
    Go,
    Java,
}

impl Language {
    pub const ALL: [Self; 5] = [Self::Rust, Self::Python, Self::Node, Self::Go, Self::Java];

    /// The outermost folder from `root` down to `cwd` that holds a project in this language.
    pub fn project<'a>(self, root: &Path, cwd: &'a Path) -> Option<&'a Path> {
        let holds = |folder: &&Path| self.markers().iter().any(|name| folder.join(name).is_file());
        cwd.ancestors().take_while(|folder| folder.starts_with(root)).filter(holds).last()
    }

    fn markers(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["Cargo.toml"],
            Self::Python => &["pyproject.toml", "requirements.txt", "setup.py"],
            Self::Node => &["package.json"],
            Self::Go => &["go.mod"],
            Self::Java => &["pom.xml", "build.gradle", "build.gradle.kts"],
        }
    }

    pub fn registry(self) -> Option<Registry> {
        match self {
            Self::Rust => Some(Registry::Cargo),
            Self::Python => Some(Registry::Pip),
            Self::Node => Some(Registry::Npm),
            Self::Go => Some(Registry::Go),
            Self::Java => None,
        }
    }

    /// What the host's tools would otherwise run or rebuild after the sandbox's have been at it.
    pub fn own_folder(self) -> Option<&'static str> {
        match self {
            Self::Rust => Some("target"),
            Self::Python => Some(".venv"),
            Self::Node | Self::Go | Self::Java => None,
        }
    }

    /// The user's own if it can be mounted, or else Debian's. The image has Python and Node.
    pub async fn toolchain(self, workspace: &Beneath, project: &Path, paths: &Paths) -> Vec<Grant> {
        let own = self.find(workspace, project, paths).await.and_then(|folder| fs::canonicalize(folder).ok());
        let own = own.filter(|folder| self.is_whole_and_alone(folder) && !folder.starts_with(workspace.root()));
        let mut packages = match self {
            Self::Rust if own.is_none() => vec!["cargo"],
            Self::Go if own.is_none() => vec!["golang-go"],
            Self::Java if own.is_none() => vec!["default-jdk-headless"],
            _ => Vec::new(),
        };
        let needs_maven =
            matches!(self, Self::Java) && project.join("pom.xml").exists() && !project.join("mvnw").exists();
        packages.extend(needs_maven.then_some("maven"));
        let packages = packages.into_iter().filter_map(|name| name.parse().ok()).map(Grant::Package);
        own.map(|folder| Grant::Toolchain(Toolchain(folder))).into_iter().chain(packages).collect()
    }

    async fn find(self, workspace: &Beneath, project: &Path, paths: &Paths) -> Option<PathBuf> {
        let path = host_path(paths, workspace.root());
        let line = async |program, args: &[&str]| Some(PathBuf::from(ask(&path, program, args).await.ok()?.trim()));
        let above_bin = |program: PathBuf| Some(fs::canonicalize(program).ok()?.parent()?.parent()?.to_owned());
        match self {
            // The zone's programs are Linux's.
            _ if !cfg!(target_os = "linux") => None,
            Self::Rust => {
                // `rustup run` installs nothing unasked.
                let pinned = async {
                    line("rustup", &["run", &rust_channel(workspace, project)?, "rustc", "--print", "sysroot"]).await
                };
                if let Some(pinned) = pinned.await {
                    Some(pinned)
                } else {
                    line("rustc", &["--print", "sysroot"]).await
                }
            }
            Self::Python => None,
            Self::Node => above_bin(line("node", &["-p", "process.execPath"]).await?),
            Self::Go => line("go", &["env", "GOROOT"]).await,
            Self::Java => above_bin(std::env::split_paths(&path).map(|it| it.join("javac")).find(|it| it.is_file())?),
        }
    }

    /// Whether the folder holds the toolchain and nothing else. A prefix such as `~/.local` holds much more, and a
    /// distribution spreads its own over the system.
    fn is_whole_and_alone(self, folder: &Path) -> bool {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let is_versioned = name.contains(|it: char| it.is_ascii_digit()) || name.contains("node");
        let is_own = match self {
            Self::Rust => is_versioned && folder.join("lib/rustlib").is_dir() && folder.join("bin/cargo").is_file(),
            Self::Node => is_versioned && folder.join("include/node").is_dir() && !folder.join("conda-meta").exists(),
            Self::Go => folder.join("VERSION").is_file(),
            Self::Java => folder.join("release").is_file(),
            Self::Python => false,
        };
        is_own && !folder.starts_with("/usr/lib") && CREDENTIALS.iter().all(|file| !folder.join(file).exists())
    }
}

/// The name that the project pins. Never a path, which rustup would run.
fn rust_channel(workspace: &Beneath, project: &Path) -> Option<String> {
    let text = ["rust-toolchain.toml", "rust-toolchain"]
        .iter()
        .find_map(|name| workspace.read_text(&project.join(name)).ok()?)?;
    let channel = match text.parse::<toml::Table>() {
        Ok(file) => file.get("toolchain")?.get("channel")?.as_str()?.to_owned(),
        Err(_) => text.trim().to_owned(),
    };
    let is_name = channel.starts_with(|first: char| first.is_ascii_alphanumeric())
        && channel.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    is_name.then_some(channel)
}
