//! A tool call's arguments: brought to the types that the tool's schema names, then checked against it.
//!
//! Models often send `"10"` for `10`, or `null` for "not given". Those are converted by Pi's rules, so that a tool
//! written for Pi sees the values that it would see there.

use jsonschema::Validator;
use serde_json::{Map, Number, Value};

/// How many `$ref`s and unions are followed for one value. A schema comes from a zone, and may refer to itself.
const STEP_LIMIT: usize = 100_000;
const DEPTH_LIMIT: usize = 64;
const ERRORS_SHOWN: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum ArgumentError {
    #[error("The parameter schema of tool \"{tool}\" is not valid: {cause}")]
    Schema { tool: String, cause: String },
    #[error("Validation failed for tool \"{tool}\":\n{problems}\n\nReceived arguments:\n{received:#}")]
    Invalid { tool: String, problems: String, received: Value },
}

/// The compiled parameter schema of one tool.
pub struct Parameters {
    schema: Value,
    validator: Result<Validator, String>,
}

impl Parameters {
    pub fn compile(schema: &Value) -> Self {
        let validator = Converter { root: schema, steps: 0 }.measure(schema, &mut Vec::new()).and_then(|()| {
            jsonschema::options().should_validate_formats(true).build(schema).map_err(|error| error.to_string())
        });
        Self { schema: schema.clone(), validator }
    }

    /// The arguments that `tool` is called with.
    pub fn parse(&self, tool: &str, received: Value) -> Result<Value, ArgumentError> {
        let validator = match &self.validator {
            Ok(validator) => validator,
            Err(cause) => return Err(ArgumentError::Schema { tool: tool.to_owned(), cause: cause.clone() }),
        };
        if validator.is_valid(&received) {
            return Ok(received);
        }
        let converted = Converter { root: &self.schema, steps: 0 }.convert(&self.schema, received.clone(), 0);
        let problems: Vec<String> = validator
            .iter_errors(&converted)
            .take(ERRORS_SHOWN)
            .map(|error| match error.instance_path().as_str().strip_prefix('/') {
                Some(path) => format!("  - {}: {}", path.replace('/', "."), error.masked()),
                None => format!("  - root: {}", error.masked()),
            })
            .collect();
        if problems.is_empty() {
            return Ok(converted);
        }
        Err(ArgumentError::Invalid { tool: tool.to_owned(), problems: problems.join("\n"), received })
    }
}

struct Converter<'a> {
    root: &'a Value,
    steps: usize,
}

impl<'a> Converter<'a> {
    /// Refuses a schema that would be huge with its references written out, since checking it would take as long.
    fn measure(&mut self, part: &'a Value, around: &mut Vec<&'a Value>) -> Result<(), String> {
        self.steps += 1;
        if self.steps > STEP_LIMIT || around.len() > 4 * DEPTH_LIMIT {
            return Err("it is too intricate to check".to_owned());
        }
        let mut inner: Vec<&Value> = match part {
            Value::Object(fields) => fields.values().collect(),
            Value::Array(items) => items.iter().collect(),
            _ => return Ok(()),
        };
        for keyword in ["$ref", "$dynamicRef", "$recursiveRef"] {
            if let Some(name) = part[keyword].as_str() {
                inner.push(self.named(name).ok_or_else(|| format!("it does not define {name}"))?);
            }
        }
        around.push(part);
        inner.retain(|next| !around.iter().any(|outer| std::ptr::eq(*outer, *next)));
        inner.into_iter().try_for_each(|next| self.measure(next, around))?;
        around.pop();
        Ok(())
    }

    fn convert(&mut self, schema: &'a Value, value: Value, depth: usize) -> Value {
        self.steps += 1;
        if depth > DEPTH_LIMIT || self.steps > STEP_LIMIT {
            return value;
        }
        if let Some(target) = self.referred(schema) {
            return self.convert(target, value, depth + 1);
        }
        if let Some(members) = members(schema) {
            let matching = members.iter().find(|member| scalar(kind(member), &value).as_ref() == Some(member));
            return if members.contains(&value) { value } else { matching.cloned().unwrap_or(value) };
        }
        if let Some(branches) = branches(schema) {
            if branches.iter().any(|branch| self.fits(branch, &value, depth + 1)) {
                return value;
            }
            for branch in branches {
                let candidate = self.convert(branch, value.clone(), depth + 1);
                if self.fits(branch, &candidate, depth + 1) {
                    return candidate;
                }
            }
            return value;
        }
        if let Some(all) = schema["allOf"].as_array() {
            return all.iter().fold(value, |value, member| self.convert(member, value, depth + 1));
        }
        match (schema["type"].as_str(), value) {
            (Some("array"), Value::Array(items)) => self.items(schema, items, depth),
            (Some("array"), value) if schema["items"].is_object() => self.items(schema, vec![value], depth),
            (_, Value::Object(fields)) => self.fields(schema, fields, depth),
            (_, value) if types(schema).any(|name| has_type(name, &value)) => value,
            (_, value) => types(schema).find_map(|name| scalar(name, &value)).unwrap_or(value),
        }
    }

    fn items(&mut self, schema: &'a Value, items: Vec<Value>, depth: usize) -> Value {
        let each = |index: usize| {
            schema["prefixItems"].get(index).or_else(|| schema["items"].get(index)).unwrap_or(&schema["items"])
        };
        items.into_iter().enumerate().map(|(index, item)| self.convert(each(index), item, depth + 1)).collect()
    }

    fn fields(&mut self, schema: &'a Value, fields: Map<String, Value>, depth: usize) -> Value {
        let mut converted = Map::new();
        for (name, value) in fields {
            let declared = schema["properties"].get(&name);
            let optional = !required(schema).any(|required| required == name);
            if value.is_null() && optional && declared.is_some_and(|field| !self.fits(field, &value, depth + 1)) {
                continue;
            }
            converted.insert(name, self.convert(declared.unwrap_or(&schema["additionalProperties"]), value, depth + 1));
        }
        Value::Object(converted)
    }

    /// Whether the value has the shape that the schema names. Ranges and patterns are left to the validator.
    fn fits(&mut self, schema: &'a Value, value: &Value, depth: usize) -> bool {
        self.steps += 1;
        if depth > DEPTH_LIMIT || self.steps > STEP_LIMIT {
            return false;
        }
        if let Some(target) = self.referred(schema) {
            return self.fits(target, value, depth + 1);
        }
        if let Some(members) = members(schema) {
            return members.contains(value);
        }
        if let Some(branches) = branches(schema) {
            return branches.iter().any(|branch| self.fits(branch, value, depth + 1));
        }
        if schema.get("type").is_some() && !types(schema).any(|name| has_type(name, value)) {
            return false;
        }
        match value {
            Value::Array(items) => items.iter().all(|item| self.fits(&schema["items"], item, depth + 1)),
            Value::Object(fields) => {
                required(schema).all(|name| fields.contains_key(name))
                    && fields.iter().all(|(name, field)| self.fits(&schema["properties"][name], field, depth + 1))
            }
            _ => true,
        }
    }

    fn referred(&self, schema: &Value) -> Option<&'a Value> {
        self.named(schema["$ref"].as_str()?)
    }

    /// The target of a reference: a pointer into the schema, or the `$id` of the schema or of a definition.
    fn named(&self, name: &str) -> Option<&'a Value> {
        match name.strip_prefix('#') {
            Some(pointer) => self.root.pointer(pointer),
            None => with_id(self.root, name),
        }
    }
}

fn with_id<'a>(part: &'a Value, id: &str) -> Option<&'a Value> {
    match part {
        _ if part["$id"] == id => Some(part),
        Value::Object(fields) => fields.values().find_map(|field| with_id(field, id)),
        Value::Array(items) => items.iter().find_map(|item| with_id(item, id)),
        _ => None,
    }
}

fn members(schema: &Value) -> Option<&[Value]> {
    schema.get("const").map(std::slice::from_ref).or_else(|| schema["enum"].as_array().map(Vec::as_slice))
}

fn branches(schema: &Value) -> Option<&Vec<Value>> {
    schema["anyOf"].as_array().or_else(|| schema["oneOf"].as_array())
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn types(schema: &Value) -> impl Iterator<Item = &str> {
    let named = &schema["type"];
    named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice).iter().filter_map(Value::as_str)
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn has_type(name: &str, value: &Value) -> bool {
    name == kind(value) || (name == "integer" && value.as_f64().is_some_and(|number| number.fract() == 0.0))
}

/// `value` as the scalar type `name`, where it plainly stands for one.
fn scalar(name: &str, value: &Value) -> Option<Value> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Array(_) | Value::Object(_) => return None,
        other => other.to_string(),
    };
    if name == "string" {
        return Some(Value::String(text));
    }
    let number = match text.trim().to_ascii_lowercase().as_str() {
        "true" => Some(1.0),
        "false" | "" => Some(0.0),
        "null" if value.is_null() || name == "null" => Some(0.0),
        digits => digits.parse::<f64>().ok(),
    }?;
    match name {
        "number" => json_number(number),
        "integer" => json_number(number.trunc()),
        "boolean" if text.is_empty() => None,
        "boolean" => (number == 0.0 || number == 1.0).then_some(Value::Bool(number == 1.0)),
        "null" => (number == 0.0).then_some(Value::Null),
        _ => None,
    }
}

/// A whole number stays whole: `10.0` does not deserialise as an integer.
fn json_number(number: f64) -> Option<Value> {
    number.to_string().parse::<Number>().ok().map(Value::Number)
}
