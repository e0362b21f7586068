//! Puts tool calls together from their pieces, which servers number, name and order each in their own way.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::Content;
use crate::json::Lenient;
use crate::wire::Draft;

#[derive(Default)]
pub(super) struct Calls(Vec<Growing>);

#[derive(Default)]
struct Growing {
    position: Option<u64>,
    id: String,
    /// Its block, which is opened once the name is known.
    index: Option<usize>,
    /// The arguments that came before the name.
    early: String,
    /// Whether it is a grammar's plain text, which streams as the JSON of the tool's one parameter.
    is_text: bool,
}

struct Piece<'a> {
    position: Option<u64>,
    id: &'a str,
    name: &'a str,
    arguments: &'a str,
}

impl Calls {
    /// `call` has the position and the id, and `function` the name and the arguments.
    pub fn add(&mut self, call: &Value, function: &Value, draft: &mut Draft) {
        let whole = Some(&function["arguments"]).filter(|it| !it.is_string() && !it.is_null()).map(Value::to_string);
        let piece = Piece {
            position: call["index"].as_u64(),
            // Mistral writes the word.
            id: Some(call["id"].text()).filter(|id| *id != "null").unwrap_or_default(),
            name: function["name"].text(),
            arguments: whole.as_deref().unwrap_or(function["arguments"].text()),
        };
        if [piece.id, piece.name, piece.arguments] == [""; 3] {
            return;
        }
        let growing = match self.continued_by(&piece, draft) {
            Some(found) => &mut self.0[found],
            None => self.0.push_mut(Growing { position: piece.position, ..Growing::default() }),
        };
        if growing.id.is_empty() && !piece.id.is_empty() {
            piece.id.clone_into(&mut growing.id);
            if let Some(Content::ToolCall(call)) = growing.index.and_then(|index| draft.block(index)) {
                piece.id.clone_into(&mut call.id);
            }
        }
        if growing.index.is_none() && !piece.name.is_empty() {
            let index = *growing.index.insert(draft.open_call(&growing.id, piece.name));
            draft.append(index, &std::mem::take(&mut growing.early));
        }
        match growing.index {
            Some(index) => draft.append(index, piece.arguments),
            None => growing.early.push_str(piece.arguments),
        }
    }

    /// `custom` has the name and the text.
    pub fn add_text(&mut self, call: &Value, custom: &Value, draft: &mut Draft) {
        let (position, name) = (call["index"].as_u64(), custom["name"].text());
        if !name.is_empty() {
            let id = call["id"].text();
            let index = draft.open_text_call(id, name);
            self.0.push(Growing {
                position,
                id: id.to_owned(),
                index: Some(index),
                is_text: true,
                ..Growing::default()
            });
        }
        if let Some(index) = self.0.iter().rfind(|it| it.is_text && it.position == position).and_then(|it| it.index) {
            draft.append_escaped(index, custom["input"].text());
        }
    }

    pub fn close_texts(&mut self, draft: &mut Draft) {
        let open = self.0.iter_mut().filter_map(|it| it.index.filter(|_| std::mem::take(&mut it.is_text)));
        open.for_each(|index| draft.append(index, "\"}"));
    }

    pub fn has_nameless(&self) -> bool {
        self.0.iter().any(|growing| growing.index.is_none())
    }

    /// Some servers give every call the same position or none, and some give every piece a new id.
    fn continued_by(&self, piece: &Piece, draft: &Draft) -> Option<usize> {
        let is_in_place = |it: &Growing| piece.position.zip(it.position).is_none_or(|(ours, theirs)| ours == theirs);
        if let Some(same) = self.0.iter().rposition(|it| is_in_place(it) && !piece.id.is_empty() && it.id == piece.id) {
            return Some(same);
        }
        let last = self.0.iter().rposition(is_in_place)?;
        let Growing { id, index, early, .. } = &self.0[last];
        let so_far = index.map_or(early.as_str(), |index| draft.so_far(index)).trim();
        let is_whole = || so_far.ends_with('}') && serde_json::from_str::<IgnoredAny>(so_far).is_ok();
        let (has_new_id, is_renamed) =
            (!id.is_empty() && !piece.id.is_empty(), index.is_some() && !piece.name.is_empty());
        // `{}` may only hold the place of the real arguments.
        let starts_anew = piece.arguments.trim_start().starts_with('{') && so_far != "{}";
        let is_another = has_new_id && is_renamed || (starts_anew || is_renamed && id.is_empty()) && is_whole();
        let repeats = !is_renamed && piece.arguments.trim() == so_far;
        (!is_another || repeats).then_some(last)
    }
}
