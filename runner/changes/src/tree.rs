//! Folders as they were at one moment. Each is a listing in the store, so trees share all that did not change.
//!
//! The names in a tree's top listing are the absolute paths of its roots.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Result;
use crate::store::{Id, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    /// Its content is its target.
    Link,
    Folder,
    /// A file that there was no room for. It can be removed or replaced, but not brought back.
    Unstored,
    /// Not looked at, and never touched: hidden, a dependency or build folder, a large ignored file, a special file.
    Left,
}

/// The time of the last change of any kind, and the inode. No zone can set either. All zeros never matches.
pub(crate) type Stamp = (i64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub kind: Kind,
    /// Whether git ignores this folder.
    pub is_ignored: bool,
    pub mode: u16,
    pub size: u64,
    pub stamp: Stamp,
    pub id: Id,
}

impl Node {
    pub const LEFT: Self =
        Self { kind: Kind::Left, is_ignored: false, mode: 0, size: 0, stamp: (0, 0), id: Id([0; 20]) };

    pub fn file(store: &Store, bytes: &[u8], mode: u16) -> Result<Self> {
        Ok(Self { kind: Kind::File, mode, size: bytes.len() as u64, id: store.put(bytes)?, ..Self::LEFT })
    }

    pub fn folder(mode: u16) -> Self {
        Self { kind: Kind::Folder, mode, ..Self::LEFT }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// For folders, whatever they hold.
    pub fn same(a: Option<Self>, b: Option<Self>) -> bool {
        let key = |node: Self| {
            let stamp = (node.kind == Kind::Unstored).then_some((node.size, node.stamp));
            (node.kind, node.mode, (!node.is_folder()).then_some(node.id), stamp)
        };
        a.map(key) == b.map(key)
    }

    /// Entries are appended in the order of their names.
    pub fn append_to(&self, listing: &mut Vec<u8>, name: &OsStr) {
        listing.extend([self.kind as u8, self.is_ignored.into()]);
        listing.extend(self.mode.to_le_bytes());
        listing.extend(self.size.to_le_bytes());
        listing.extend(self.stamp.0.to_le_bytes());
        listing.extend(self.stamp.1.to_le_bytes());
        listing.extend(self.id.0);
        listing.extend((name.len() as u16).to_le_bytes());
        listing.extend(name.as_bytes());
    }
}

pub(crate) fn entries(mut listing: &[u8]) -> impl Iterator<Item = (&OsStr, Node)> {
    fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
        rest.split_off(..N)?.try_into().ok()
    }
    std::iter::from_fn(move || {
        let rest = &mut listing;
        let [kind, is_ignored] = take(rest)?;
        let node = Node {
            kind: *[Kind::File, Kind::Link, Kind::Folder, Kind::Unstored, Kind::Left].get(usize::from(kind))?,
            is_ignored: is_ignored == 1,
            mode: u16::from_le_bytes(take(rest)?),
            size: u64::from_le_bytes(take(rest)?),
            stamp: (i64::from_le_bytes(take(rest)?), u64::from_le_bytes(take(rest)?)),
            id: Id(take(rest)?),
        };
        let length = u16::from_le_bytes(take(rest)?);
        Some((OsStr::from_bytes(rest.split_off(..usize::from(length))?), node))
    })
}

/// One path at which two trees differ.
#[derive(Clone, Debug)]
pub(crate) struct Difference {
    pub path: PathBuf,
    pub from: Option<Node>,
    pub to: Option<Node>,
}

impl Difference {
    /// Whether a file or a link is on either side.
    pub fn has_content(&self) -> bool {
        [self.from, self.to].iter().flatten().any(|node| !node.is_folder())
    }
}

type Children = Arc<BTreeMap<OsString, Node>>;

/// Looks things up in trees, and keeps the listings that it has needed.
pub(crate) struct Reader<'a> {
    pub store: &'a Store,
    read: HashMap<Id, Children>,
}

impl<'a> Reader<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, read: HashMap::new() }
    }

    /// Nothing for what is no folder.
    pub fn children(&mut self, node: Option<Node>) -> Result<Children> {
        let Some(id) = node.filter(|node| node.is_folder() && node.id != Id::default()).map(|node| node.id) else {
            return Ok(Children::default());
        };
        if self.read.len() > 1000 {
            self.read.clear();
        }
        if !self.read.contains_key(&id) {
            let children = entries(&self.store.get(id)?).map(|(name, node)| (name.to_owned(), node)).collect();
            self.read.insert(id, Arc::new(children));
        }
        Ok(self.read[&id].clone())
    }

    /// Beneath what is left out, everything is.
    pub fn at(&mut self, tree: Id, path: &Path) -> Result<Option<Node>> {
        let roots = self.children(Some(top(tree)))?;
        let Some((inner, mut node)) =
            roots.iter().find_map(|(root, node)| Some((path.strip_prefix(root).ok()?, Some(*node))))
        else {
            return Ok(Some(Node::LEFT));
        };
        for name in inner {
            if node != Some(Node::LEFT) {
                node = self.children(node)?.get(name).copied();
            }
        }
        Ok(node)
    }

    /// `None` unless a file is there.
    pub fn content(&mut self, tree: Id, path: &Path) -> Result<Option<Vec<u8>>> {
        self.at(tree, path)?.filter(|node| node.kind == Kind::File).map(|node| self.store.get(node.id)).transpose()
    }

    /// In the order of their paths, so a folder comes before what it holds.
    pub fn differences(&mut self, from: Id, to: Id) -> Result<Vec<Difference>> {
        let mut found = Vec::new();
        self.compare(Path::new(""), Some(top(from)), Some(top(to)), &mut found)?;
        Ok(found)
    }

    fn compare(
        &mut self,
        folder: &Path,
        from: Option<Node>,
        to: Option<Node>,
        found: &mut Vec<Difference>,
    ) -> Result<()> {
        let (old, new) = (self.children(from)?, self.children(to)?);
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let (from, to) = (old.get(name).copied(), new.get(name).copied());
            if from == to || [from, to].contains(&Some(Node::LEFT)) {
                continue;
            }
            let (path, listing) =
                (folder.join(name), |node: Option<Node>| node.filter(Node::is_folder).map(|it| it.id));
            if !Node::same(from, to) {
                found.push(Difference { path: path.clone(), from, to });
            }
            if listing(from) != listing(to) {
                self.compare(&path, from, to, found)?;
            }
        }
        Ok(())
    }

    /// What `tree` leaves out and `other` does not have at all.
    pub fn left_out_only_in(&mut self, tree: Id, other: Id) -> Result<Vec<PathBuf>> {
        let (mut found, mut waiting) = (Vec::new(), vec![(PathBuf::new(), top(tree), Some(top(other)))]);
        while let Some((folder, own, other)) = waiting.pop() {
            let others = self.children(other)?;
            for (name, node) in &*self.children(Some(own))? {
                match others.get(name).copied() {
                    None if *node == Node::LEFT => found.push(folder.join(name)),
                    Some(other) if other == Node::LEFT || other.id == node.id => {}
                    other => waiting.extend(node.is_folder().then(|| (folder.join(name), *node, other))),
                }
            }
        }
        found.sort();
        Ok(found)
    }

    /// The tree with the `to` of each change, which are in the order of their paths. A folder keeps what it holds.
    pub fn edited(&mut self, tree: Id, changes: &[Difference]) -> Result<Id> {
        let mut listing = Vec::new();
        for (root, node) in &*self.children(Some(top(tree)))? {
            let inner = changes.iter().filter_map(|it| Some((it.path.strip_prefix(root).ok()?, it.to)));
            self.edited_node(Some(*node), &inner.collect::<Vec<_>>())?.unwrap_or(*node).append_to(&mut listing, root);
        }
        self.store.put(&listing)
    }

    fn edited_node(&mut self, old: Option<Node>, mut edits: &[(&Path, Option<Node>)]) -> Result<Option<Node>> {
        let mut node = old;
        if let [(path, new), inner @ ..] = edits
            && path.as_os_str().is_empty()
        {
            (node, edits) = (new.map(|new| Node { stamp: (0, 0), ..new }), inner);
            if !node.is_some_and(|node| node.is_folder()) {
                return Ok(node);
            }
        } else if edits.is_empty()
            || (!old.is_some_and(|old| old.is_folder()) && edits.iter().all(|(_, new)| new.is_none()))
        {
            return Ok(old);
        }
        let mut children = BTreeMap::clone(&*self.children(old)?);
        for of_child in edits.chunk_by(|a, b| a.0.iter().next() == b.0.iter().next()) {
            let name = of_child[0].0.iter().next().unwrap_or_default();
            let inner: Vec<_> =
                of_child.iter().map(|(path, new)| (path.strip_prefix(name).unwrap_or(path), *new)).collect();
            let child = self.edited_node(children.remove(name), &inner)?;
            children.extend(child.map(|child| (name.to_owned(), child)));
        }
        let mut listing = Vec::new();
        children.iter().for_each(|(name, child)| child.append_to(&mut listing, name));
        let folder = node.filter(Node::is_folder).unwrap_or(Node::folder(0o755));
        Ok(Some(Node { stamp: (0, 0), id: self.store.put(&listing)?, ..folder }))
    }
}

pub(crate) fn top(tree: Id) -> Node {
    Node { id: tree, ..Node::folder(0) }
}
