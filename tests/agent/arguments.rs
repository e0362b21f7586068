use picket_agent::arguments::Parameters;
use serde_json::{Value, json};

fn parse(schema: Value, arguments: Value) -> Result<Value, String> {
    Parameters::compile(&schema).parse("probe", arguments).map_err(|error| error.to_string())
}

fn field(schema: Value, value: Value) -> Result<Value, String> {
    let schema = json!({"type": "object", "properties": {"it": schema}, "required": ["it"]});
    parse(schema, json!({"it": value})).map(|parsed| parsed["it"].clone())
}

#[test]
fn loosely_typed_values_are_converted_as_pi_converts_them() {
    let cases = [
        (json!({"type": "number"}), json!("10"), json!(10)),
        (json!({"type": "number"}), json!("2.5"), json!(2.5)),
        (json!({"type": "integer"}), json!("3.5"), json!(3)),
        (json!({"type": "boolean"}), json!("TRUE"), json!(true)),
        (json!({"type": "boolean"}), json!(0), json!(false)),
        (json!({"type": "string"}), json!(12), json!("12")),
        (json!({"type": "array", "items": {"type": "integer"}}), json!("7"), json!([7])),
        (json!({"type": ["integer", "null"]}), json!("4"), json!(4)),
        (json!({"enum": [1, 2]}), json!("2"), json!(2)),
        (json!({"anyOf": [{"type": "boolean"}, {"type": "number"}]}), json!("5"), json!(5)),
        (json!({"anyOf": [{"type": "number"}, {"type": "string"}]}), json!("5"), json!("5")),
    ];
    for (schema, given, expected) in cases {
        assert_eq!(field(schema.clone(), given), Ok(expected), "{schema}");
    }
}

#[test]
fn null_for_an_optional_field_means_that_it_was_not_given() {
    let schema =
        json!({"type": "object", "properties": {"limit": {"type": "number"}, "tag": {"type": ["string", "null"]}}});
    assert_eq!(parse(schema, json!({"limit": null, "tag": null})), Ok(json!({"tag": null})));
}

#[test]
fn what_does_not_fit_is_named_by_its_path() {
    let error = field(json!({"type": "array", "items": {"type": "integer"}}), json!([1, "ten"])).unwrap_err();
    assert!(error.contains("it.1") && error.contains("integer") && error.contains("\"ten\""), "{error}");
    assert!(field(json!({"type": "number"}), json!("NaN")).is_err());
    assert!(field(json!({"type": "number", "minimum": 1}), json!("0")).is_err());
}

#[test]
fn a_broken_or_endless_schema_costs_only_its_call() {
    assert!(parse(json!({"type": "no-such-type"}), json!({})).unwrap_err().contains("schema of tool \"probe\""));
    assert!(parse(json!({"$ref": "file:///etc/passwd"}), json!({})).is_err());
    let endless = json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}], "type": "object", "required": ["a"]});
    assert!(parse(endless, json!({})).is_err());

    // Forty definitions, each of which names the next one twice.
    let step = |at: usize| json!({"allOf": [{"$ref": format!("#/$defs/{}", at + 1)}, {"$ref": format!("#/$defs/{}", at + 1)}]});
    let mut definitions: serde_json::Map<_, _> = (0..40).map(|at| (at.to_string(), step(at))).collect();
    definitions.insert("40".into(), json!({"type": "object"}));
    let error = parse(json!({"$ref": "#/$defs/0", "$defs": definitions}), json!({})).unwrap_err();
    assert!(error.contains("too intricate"), "{error}");
}
