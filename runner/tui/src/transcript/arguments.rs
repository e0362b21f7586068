//! A tool call's arguments while the model is still writing them.

use serde_json::Value;

/// Longer arguments are only counted, since they are read anew for each frame.
const SHOWN: usize = 256 << 10;
/// The longest escape in a JSON string: a surrogate pair.
const LONGEST_ESCAPE: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    json: String,
    pub bytes: usize,
}

impl Arguments {
    pub fn add(&mut self, delta: &str) {
        self.bytes += delta.len();
        if self.bytes <= SHOWN { self.json.push_str(delta) } else { self.json.clear() }
    }

    /// What they would be if they ended here. `Null` when that cannot be told.
    pub fn so_far(&self) -> Value {
        let mut heads = (0..=LONGEST_ESCAPE).filter_map(|cut| self.json.get(..self.json.len().checked_sub(cut)?));
        let closed =
            |head| ["\"}", "}", "", "\"}]}"].iter().find_map(|end| serde_json::from_str(&format!("{head}{end}")).ok());
        heads.find_map(closed).unwrap_or_default()
    }
}
