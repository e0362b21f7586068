//! The YAML block at the top of a skill or a prompt template.

use serde_json::Value;

use crate::host_files::unix_lines;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: its front matter is not valid YAML ({cause})")]
pub(super) struct BadFrontMatter {
    line: u64,
    cause: String,
}

pub(super) struct Document {
    fields: Value,
    pub body: String,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, BadFrontMatter> {
        let text = unix_lines(text);
        let lines: Vec<_> = text.split('\n').collect();
        let is_fence = |line: &&str| line.trim_end() == "---";
        let start = lines.iter().position(|line| !line.trim().is_empty()).filter(|&start| is_fence(&lines[start]));
        let end = start.and_then(|start| Some(start + 1 + lines[start + 1..].iter().position(is_fence)?));
        let Some((start, end)) = start.zip(end) else { return Ok(Self { fields: Value::Null, body: text }) };

        // With its opening fence, an empty block is a valid document too. Web pages hand out no-break spaces.
        let yaml = lines[start..end].join("\n").replace('\u{a0}', " ");
        let fields =
            serde_saphyr::from_str(&yaml).or_else(|error| serde_saphyr::from_str(&quoted(&yaml)).or(Err(error)));
        let fields = fields.map_err(|error| BadFrontMatter {
            line: start as u64 + error.location().map_or(1, |place| place.line()),
            cause: error.without_snippet().to_string(),
        })?;
        Ok(Self { fields, body: lines[end + 1..].join("\n").trim().to_owned() })
    }

    /// A field that holds text other than blanks.
    pub fn text(&self, name: &str) -> Option<String> {
        self.fields[name].as_str().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.fields[name] == true
    }
}

/// The block with quotes round each plain value that holds a colon, as in `description: Use when: reviewing`.
fn quoted(yaml: &str) -> String {
    let mend = |line: &str| {
        let (key, value) = line.split_once(": ").filter(|(key, _)| !key.starts_with([' ', '\t', '-', '#']))?;
        let is_plain = !value.trim_start().starts_with(['"', '\'', '[', '{', '|', '>']);
        (is_plain && (value.contains(": ") || value.trim_end().ends_with(':')))
            .then(|| format!("{key}: {}", Value::from(value.trim())))
    };
    yaml.lines().map(|line| mend(line).unwrap_or_else(|| line.to_owned())).collect::<Vec<_>>().join("\n")
}
