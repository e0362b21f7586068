//! The entries of a session as a tree, with the labels and the name that they set.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::entry::{Entry, EntryKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub text: String,
    pub timestamp: String,
}

/// Nodes are indices into the entries. A parent always comes before its child, so no file can make a cycle.
#[derive(Debug, Default)]
pub struct Tree {
    pub(super) entries: Vec<Arc<Entry>>,
    parents: Vec<Option<usize>>,
    by_id: HashMap<String, usize>,
    pub(super) labels: IndexMap<String, Label>,
    pub(super) name: Option<String>,
}

impl Tree {
    /// `bridge` hangs an entry whose parent was on a damaged line under the entry before it.
    pub(super) fn push(&mut self, entry: Arc<Entry>, bridge: bool) {
        let previous = self.entries.len().checked_sub(1).filter(|_| bridge);
        self.parents.push(entry.parent_id().and_then(|id| self.by_id.get(id).copied().or(previous)));
        self.by_id.insert(entry.id().to_owned(), self.entries.len());
        match matches!(entry.tag(), "label" | "session_info").then(|| entry.kind()) {
            Some(EntryKind::Label { target_id, label: Some(text) }) if !text.is_empty() => {
                let label = Label { text: text.clone(), timestamp: entry.timestamp().to_owned() };
                self.labels.insert(target_id.clone(), label);
            }
            Some(EntryKind::Label { target_id, .. }) => drop(self.labels.shift_remove(target_id)),
            Some(EntryKind::SessionInfo { name }) => {
                self.name = name.as_deref().map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned);
            }
            _ => {}
        }
        self.entries.push(entry);
    }

    pub(super) fn get(&self, id: &str) -> Option<&Arc<Entry>> {
        self.by_id.get(id).map(|&at| &self.entries[at])
    }

    /// The entries from a root down to `id`.
    pub(super) fn path_to(&self, id: &str) -> Vec<Arc<Entry>> {
        let upwards = std::iter::successors(self.by_id.get(id).copied(), |&at| self.parents[at]);
        let mut path: Vec<_> = upwards.map(|at| self.entries[at].clone()).collect();
        path.reverse();
        path
    }

    pub(super) fn fresh_id(&self) -> String {
        loop {
            let id = format!("{:08x}", fastrand::u32(..));
            if !self.by_id.contains_key(&id) {
                return id;
            }
        }
    }

    /// Every entry, each before its children, and the older of two siblings first.
    pub fn walk(&self) -> Vec<Node> {
        let mut children = vec![Vec::new(); self.entries.len()];
        let mut pending = Vec::new();
        for (at, parent) in self.parents.iter().enumerate().rev() {
            match parent {
                Some(parent) => children[*parent].push(at),
                None => pending.push((at, 0)),
            }
        }
        let mut nodes = Vec::with_capacity(self.entries.len());
        while let Some((at, depth)) = pending.pop() {
            let entry = self.entries[at].clone();
            nodes.push(Node {
                label: self.labels.get(entry.id()).cloned(),
                entry,
                depth,
                children: children[at].len(),
            });
            pending.extend(children[at].iter().map(|&child| (child, depth + 1)));
        }
        nodes
    }

    /// Pi's nested `SessionTreeNode[]`. It is written without recursion, since a session is as deep as it is long.
    fn to_json(&self) -> serde_json::Result<Box<serde_json::value::RawValue>> {
        let mut json = String::from("[");
        let mut open = 0;
        for node in self.walk() {
            if open > node.depth {
                json += &"]}".repeat(open - node.depth);
                json.push(',');
            }
            json += serde_json::to_string(&node)?.strip_suffix('}').unwrap_or_default();
            json += ",\"children\":[";
            open = node.depth + 1;
        }
        serde_json::value::RawValue::from_string(json + &"]}".repeat(open) + "]")
    }
}

impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub entry: Arc<Entry>,
    pub label: Option<Label>,
    /// Zero for a root.
    pub depth: usize,
    /// How many children it has.
    pub children: usize,
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("entry", &self.entry)?;
        if let Some(label) = &self.label {
            fields.serialize_entry("label", &label.text)?;
            fields.serialize_entry("labelTimestamp", &label.timestamp)?;
        }
        fields.end()
    }
}
