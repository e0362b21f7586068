//! A text file's encoding, so that a change leaves it as it was.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

#[derive(Clone, Copy)]
pub(super) struct Saved {
    encoding: &'static Encoding,
    bom: usize,
}

impl Saved {
    /// How the file that starts with `bytes` was saved.
    pub fn of(bytes: &[u8]) -> Self {
        let (encoding, bom) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        Self { encoding, bom }
    }

    /// `None` if writing the text back would not give the same bytes.
    pub fn decode(self, bytes: &[u8]) -> Option<String> {
        self.encoding.decode_without_bom_handling_and_without_replacement(&bytes[self.bom..]).map(Into::into)
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        let mark = if self.bom > 0 && !text.starts_with('\u{feff}') { "\u{feff}" } else { "" };
        let units = mark.encode_utf16().chain(text.encode_utf16());
        if self.encoding == UTF_16LE {
            units.flat_map(u16::to_le_bytes).collect()
        } else if self.encoding == UTF_16BE {
            units.flat_map(u16::to_be_bytes).collect()
        } else {
            [mark, text].concat().into_bytes()
        }
    }
}
