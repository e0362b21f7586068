//! Which of a project's files need a trust decision, and their content at one moment.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use picket_policy::{Layer, Level, Source};
use serde_json::{Map, Value};

use super::{TrustError, Vouchers};
use crate::files::{self, Beneath, FileError, normalize};
use crate::imports::{CODE_LIMIT, Reader, imports_of, is_script};
use crate::paths::Paths;
use crate::tree::{Tree, TreeError};
use crate::view::{Sight, View};

/// In `.pi`: Pi's list, the policy file, and what extensions there import from.
const GATED: [&str; 11] = [
    "settings.json",
    "mcp.json",
    "extensions",
    "skills",
    "prompts",
    "themes",
    "SYSTEM.md",
    "APPEND_SYSTEM.md",
    "policy.toml",
    "package.json",
    "node_modules",
];

/// In `.pi`: where upstream Pi installs a project's packages. Gated once the settings name such a package.
const INSTALLED: [&str; 2] = ["npm", "git"];

/// The settings that name packages and resource paths.
pub(super) const RESOURCE_SETTINGS: [&str; 5] = ["packages", "extensions", "skills", "prompts", "themes"];

const REMOTE: [&str; 6] = ["npm:", "git:", "github:", "http:", "https:", "ssh:"];

/// A project's gated resources as they were when read. It gives no way to load them: see [`super::Resources`].
#[derive(Clone, Debug)]
pub struct Project {
    site: Arc<Site>,
    roots: Vec<PathBuf>,
    tree: Arc<Tree>,
    digest: String,
    vouchers: Arc<Vouchers>,
}

#[derive(Debug)]
struct Site {
    workspace: Beneath,
    path: PathBuf,
    /// `path` from the workspace's root.
    folder: PathBuf,
    paths: Paths,
    view: View,
    cap: Level,
}

/// What an entry of a resource setting stands for.
pub(super) enum Pointer {
    /// A path from the workspace's root.
    Inside(PathBuf),
    Outside,
    Remote,
    /// A filter, or one of Pi's built-in extensions.
    NoFile,
}

impl Project {
    /// Reads the project at `path`, a folder of the view's workspace. `cap` is the most that policy allows it.
    pub fn read(view: &View, path: &Path, cap: Level, paths: &Paths) -> Result<Self, TrustError> {
        let (workspace, path) = (view.root(), fs::canonicalize(path).map_err(FileError::reading(path))?);
        let site = Site {
            workspace: workspace.clone(),
            folder: normalize(workspace.relative(&path)?),
            path,
            paths: paths.clone(),
            view: view.clone(),
            cap,
        };
        // Only a look finds what hidden links lead to.
        if site.roots().iter().any(|root| workspace.dir().symlink_metadata(root).is_ok()) {
            view.look()?;
        }
        Ok(Self::scan(Arc::new(site))?)
    }

    /// The same project as it is now.
    pub fn read_again(&self) -> Result<Self, TrustError> {
        Ok(Self { vouchers: self.vouchers.clone(), ..Self::scan(self.site.clone())? })
    }

    #[must_use]
    pub fn with_vouchers(self, vouchers: Vouchers) -> Self {
        Self { vouchers: Arc::new(vouchers), ..self }
    }

    pub(super) fn vouchers(&self) -> &Vouchers {
        &self.vouchers
    }

    fn scan(site: Arc<Site>) -> Result<Self, TreeError> {
        let mut roots = site.roots();
        let scan = |roots: &[PathBuf]| Tree::scan(&site.workspace, roots, &|path| site.withholds(path));
        let mut tree = scan(&roots)?;
        let imported = site.imported_by(&tree);
        if !imported.is_empty() {
            roots.extend(imported);
            tree = scan(&roots)?;
        }
        Ok(Self { digest: tree.digest(), tree: Arc::new(tree), roots, site, vouchers: Arc::default() })
    }

    /// The canonical path that a grant names.
    pub fn path(&self) -> &Path {
        &self.site.path
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The highest level that policy allows.
    pub fn cap(&self) -> Level {
        self.site.cap
    }

    pub(super) fn workspace(&self) -> &Beneath {
        &self.site.workspace
    }

    pub(super) fn view(&self) -> &View {
        &self.site.view
    }

    pub(super) fn home(&self) -> &Path {
        &self.site.paths.home
    }

    pub(super) fn tree(&self) -> &Tree {
        &self.tree
    }

    /// A file of the project's `.pi` folder, from the workspace's root.
    pub(super) fn config(&self, name: &str) -> PathBuf {
        self.site.config(name)
    }

    pub(super) fn pointer(&self, entry: &str) -> Pointer {
        self.site.pointer(entry)
    }

    /// The gated files and folders that exist, in a few words.
    pub(super) fn outline(&self) -> String {
        let present = self.roots.iter().filter(|root| self.tree.holds(root));
        let named: BTreeMap<_, _> = present.map(|root| (root, root.strip_prefix(&self.site.folder))).collect();
        let names = named.into_iter().take(6).map(|(root, near)| crate::tree::printable(near.unwrap_or(root)));
        names.map(|name| if name.is_empty() { ".".to_owned() } else { name }).collect::<Vec<_>>().join(", ")
    }
}

impl Site {
    /// Whether the file at `path`, from the root, stays out of the snapshot. So does one that cannot be classified.
    fn withholds(&self, path: &Path) -> bool {
        let Ok(found) = self.view.concealment(&self.workspace.root().join(path)) else { return true };
        // A project that keeps its own resources from the tools still means them to load.
        let is_own = path.iter().any(|name| name == ".pi" || name == ".agents");
        found.is_some_and(|found| match (found.sight, found.rule.source) {
            // Reading it fails next, and says why.
            (Sight::Closed, _) => false,
            (Sight::Private, _) if path.iter().any(|name| name == "node_modules") => false,
            (Sight::Private, _) | (_, Source::File { layer: Layer::Project, .. }) => !is_own,
            _ => true,
        })
    }

    fn config(&self, name: &str) -> PathBuf {
        self.folder.join(".pi").join(name)
    }

    fn roots(&self) -> Vec<PathBuf> {
        let mut roots: Vec<_> = GATED.iter().map(|name| self.config(name)).collect();
        roots.extend(self.folder.ancestors().map(|folder| folder.join(".agents/skills")));
        for (_, entry) in resource_entries(&self.settings()) {
            match self.pointer(entry) {
                Pointer::Inside(path) => roots.push(path),
                Pointer::Remote => roots.extend(INSTALLED.map(|name| self.config(name))),
                Pointer::Outside | Pointer::NoFile => {}
            }
        }
        roots
    }

    /// What the project's extensions import from the rest of the workspace, by paths from its root.
    fn imported_by(&self, tree: &Tree) -> Vec<PathBuf> {
        let (root, settings) = (self.workspace.root(), self.settings());
        let named = resource_entries(&settings).filter(|(key, _)| matches!(*key, "extensions" | "packages"));
        let named =
            named.filter_map(|(_, it)| if let Pointer::Inside(path) = self.pointer(it) { Some(path) } else { None });
        let code: Vec<_> = named.chain([self.config("extensions")]).collect();
        let is_own_script = |path: &&PathBuf| {
            let within = code.iter().find_map(|folder| path.strip_prefix(folder).ok());
            is_script(path) && within.is_some_and(|within| within.iter().all(|name| name != "node_modules"))
        };
        let needed = imports_of(self, root, tree.nodes().keys().filter(is_own_script).map(|path| root.join(path)));
        let needed = needed.iter().filter_map(|path| path.strip_prefix(root).ok());
        needed
            .filter(|path| !path.ancestors().any(|it| tree.nodes().contains_key(it)) && !tree.holds(path))
            .map(Path::to_owned)
            .collect()
    }

    /// Settings that cannot be read point to nothing. They are reported where they are shown or loaded.
    fn settings(&self) -> Map<String, Value> {
        let text = self.workspace.read_text(&self.config("settings.json")).ok().flatten().unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }

    fn pointer(&self, entry: &str) -> Pointer {
        let entry = entry.trim();
        if REMOTE.iter().any(|scheme| entry.starts_with(scheme)) {
            return Pointer::Remote;
        }
        if entry.starts_with(['!', '+', '-']) || entry.contains(['*', '?']) || entry.starts_with("builtin:") {
            return Pointer::NoFile;
        }
        let named = self.paths.expand(entry.strip_prefix("file://").unwrap_or(entry));
        match normalize(&self.path.join(".pi").join(named)).strip_prefix(self.workspace.root()) {
            Ok(path) => Pointer::Inside(path.to_owned()),
            Err(_) => Pointer::Outside,
        }
    }
}

impl Reader for Site {
    fn is_file(&self, path: &Path) -> bool {
        let found =
            self.real(path).and_then(|real| self.workspace.dir().metadata(self.workspace.relative(&real).ok()?).ok());
        found.is_some_and(|found| found.is_file())
    }

    fn content(&self, path: &Path) -> Option<Vec<u8>> {
        self.workspace.read(&self.real(path)?, CODE_LIMIT).ok()?
    }

    fn real(&self, path: &Path) -> Option<PathBuf> {
        let real = normalize(&self.workspace.dir().canonicalize(self.workspace.relative(path).ok()?).ok()?);
        (!self.withholds(&real)).then(|| self.workspace.root().join(real))
    }
}

/// Each package source and resource path in `settings`, with the setting that names it.
pub(super) fn resource_entries(settings: &Map<String, Value>) -> impl Iterator<Item = (&'static str, &str)> {
    RESOURCE_SETTINGS.into_iter().flat_map(move |key| {
        let entries = settings.get(key).and_then(Value::as_array).into_iter().flatten();
        entries.filter_map(move |entry| Some((key, entry.get("source").unwrap_or(entry).as_str()?)))
    })
}

/// The text of a gated file, exactly as the digest covers it.
pub(super) fn text_of(tree: &Tree, source: &Beneath, path: &Path) -> Result<Option<String>, TreeError> {
    Ok(tree.read(source, path, files::TEXT_LIMIT)?.as_deref().map(files::decode))
}
