//! A tool's `constrainedSampling`: the provider lets the model write only arguments that fit a schema or a grammar.

use serde_json::{Value, json};

use super::Api;
use crate::json::Lenient;
use crate::{Failure, Model, Tool};

/// Marks a tool whose parameters are in strict form.
const STRICT: &str = "strict";
/// Keywords that no provider takes in a strict schema, and those that Anthropic refuses too.
const LOOSE: &str = "$ref $defs definitions allOf oneOf not if then else contains prefixItems propertyNames \
                     patternProperties unevaluatedProperties dependencies dependentSchemas";
const BOUNDS: &str = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf maxItems uniqueItems minContains \
                      maxContains minProperties maxProperties";
const ANTHROPIC_FORMATS: &str = "date-time time date duration email hostname uri ipv4 ipv6 uuid";

impl Tool {
    /// Puts the parameters in strict form if the tool asks for that. With `takes_wishes` false, only if it insists.
    /// Says whether it granted a mere wish.
    pub(super) fn constrain(&mut self, model: &Model, api: Api, takes_wishes: bool) -> Result<bool, Failure> {
        self.extra.shift_remove(STRICT);
        let Some(wanted) = self.extra.get("constrainedSampling").filter(|it| it["type"] == "json_schema") else {
            return Ok(false);
        };
        let insists = wanted["strict"] == "require";
        let is_offered = match api {
            Api::AnthropicMessages => model.flag("supportsStrictTools", false),
            Api::OpenAiCompletions | Api::BedrockConverse => model.flag("supportsStrictMode", false),
            Api::OpenAiResponses | Api::AzureResponses => super::responses::has_strict_mode(model, api),
            Api::Mistral => true,
            Api::GoogleGenerativeAi | Api::GoogleVertex => {
                model.flag("supportsStrictMode", super::google::is_modern(&model.id))
            }
        };
        let mut schema = self.schema();
        if is_offered && (insists || takes_wishes) && tighten(&mut schema, api == Api::AnthropicMessages).is_some() {
            self.parameters = schema;
            self.extra.insert(STRICT.into(), true.into());
            return Ok(!insists);
        }
        let why = if is_offered { "its schema has no strict form" } else { "this model has no strict mode" };
        if insists {
            Err(Failure::fatal(format!("The tool {} requires strict sampling, but {why}", self.name)))
        } else {
            Ok(false)
        }
    }

    pub(super) fn is_strict(&self) -> bool {
        self.extra.contains_key(STRICT)
    }

    /// OpenAI's `format` for a tool with a grammar, and the one parameter that takes the model's text.
    pub(super) fn grammar(&self, model: &Model) -> Option<(Value, &str)> {
        let wanted = self.extra.get("constrainedSampling").filter(|it| it["type"] == "grammar")?;
        let [parameter] = self.parameters["required"].items() else { return None };
        let variant = |syntax: &str| {
            let definition =
                wanted["variants"][format!("openai_{syntax}")].as_str().filter(|it| !it.trim().is_empty())?;
            Some(json!({"type": "grammar", "syntax": syntax, "definition": definition}))
        };
        let is_text = self.parameters["properties"][parameter.text()]["type"] == "string";
        let format = variant("lark").or_else(|| variant("regex"))?;
        (is_text && model.flag("supportsOpenAIGrammarTools", false)).then_some((format, parameter.text()))
    }
}

/// Makes every property required and every object closed. An optional one takes `null`, which the agent reads as absent.
fn tighten(schema: &mut Value, is_anthropic: bool) -> Option<()> {
    let is_among = |words: &str, word: &str| words.split(' ').any(|it| it == word);
    let is_refused = |(key, value): (&String, &Value)| match key.as_str() {
        "minItems" => is_anthropic && value.count() > 1,
        "format" => is_anthropic && !is_among(ANTHROPIC_FORMATS, value.text()),
        "additionalProperties" => value != false,
        key => is_among(LOOSE, key) || is_anthropic && is_among(BOUNDS, key),
    };
    let fields = schema.as_object_mut().filter(|fields| !fields.iter().any(is_refused))?;
    ["type", "anyOf", "enum"].iter().find(|key| fields.contains_key(**key))?;
    for variant in fields.get_mut("anyOf").and_then(Value::as_array_mut).into_iter().flatten() {
        (variant["type"] != "object" && variant["type"] != "array").then_some(())?;
        tighten(variant, is_anthropic)?;
    }
    fields.get_mut("items").map_or(Some(()), |items| tighten(items, is_anthropic))?;
    if fields.get("type").is_none_or(|kind| kind != "object") {
        return (!fields.contains_key("properties")).then_some(());
    }
    let (required, mut names) = (fields.get("required").cloned().unwrap_or_default(), Vec::new());
    for (name, property) in fields.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        tighten(property, is_anthropic)?;
        if !required.items().iter().any(|it| it == name) && !takes_null(property) {
            *property = json!({"anyOf": [property.take(), {"type": "null"}]});
        }
        names.push(name.clone());
    }
    fields.extend([("required".to_owned(), names.into()), ("additionalProperties".to_owned(), false.into())]);
    Some(())
}

fn takes_null(schema: &Value) -> bool {
    schema["type"] == "null"
        || schema["type"].items().iter().any(|kind| kind == "null")
        || schema["enum"].items().contains(&Value::Null)
        || schema["anyOf"].items().iter().any(takes_null)
}
