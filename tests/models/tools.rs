//! What a request says of its tools beyond their schemas: constraints, later additions, and who may answer instead.

use serde_json::{Value, json};

use super::configure;
use crate::support::model::{Api, MODEL, ModelServer, Reply};
use crate::support::upstream;
use crate::support::world::{World, assert_contains, assert_lacks};

fn serve(world: &World, api: Api, compat: &Value, replies: impl IntoIterator<Item = Reply>) -> ModelServer {
    let server = ModelServer::start(replies);
    let mut provider = server.provider(api);
    provider["compat"] = compat.clone();
    configure(world, json!({"test": provider}));
    server
}

/// An extension whose `add(name, fields)` registers a tool that runs `then` and gives its arguments back.
fn install(world: &World, body: &str) {
    let text = format!(
        r#"export default (pi) => {{
          const parameters = {{ type: "object", properties: {{ q: {{ type: "string" }}, n: {{ type: "number" }} }}, required: ["q"] }};
          const add = (name, fields, then) => pi.registerTool({{ name, label: name, description: name, parameters, ...fields,
            execute: async (_, args) => (then?.(), {{ content: [{{ type: "text", text: JSON.stringify(args) }}] }}) }});
          {body}
        }};"#
    );
    world.write_agent("extensions/tools.ts", text);
}

#[test]
fn a_strict_tool_is_declared_as_under_pi_and_a_wish_yields_to_a_refusal() {
    let world = World::new();
    install(&world, r#"add("ask", { constrainedSampling: { type: "json_schema", strict: "prefer" } });"#);
    let (compat, args) =
        (json!({"supportsStrictMode": true, "supportsStrictTools": true}), ["--tools", "ask", "-p", "go"]);
    for api in [Api::Anthropic, Api::Completions, Api::Responses] {
        let [picket, pi] = [World::pi, upstream::pi].map(|run| {
            let server =
                serve(&world, api, &compat, [Reply::tool("ask", json!({"q": "a", "n": null})), Reply::text("ok")]);
            run(&world, &args).ok();
            (server.last_request().body["tools"].clone(), server.tool_results()[0].text.clone())
        });
        assert_eq!(picket, pi);
        assert_contains(&picket.0.to_string(), r#""strict":true"#);
    }
    let server = serve(&world, Api::Anthropic, &compat, [Reply::status(400, "too complex"), Reply::text("ok")]);
    world.pi(&args).ok();
    assert_lacks(&server.last_request().body["tools"].to_string(), "strict");

    install(&world, r#"add("ask", { constrainedSampling: { type: "json_schema", strict: "require" } });"#);
    let server = serve(&world, Api::Anthropic, &json!({}), []);
    world.pi(&args).fails("ask requires strict sampling");
    assert_eq!(server.connections(), 0);
}

#[test]
fn google_and_bedrock_are_told_of_a_strict_tool() {
    let world = World::new();
    install(&world, r#"add("ask", { constrainedSampling: { type: "json_schema", strict: "require" } });"#);
    for (api, place, mark) in [
        (Api::Google, "/toolConfig/functionCallingConfig/mode", json!("VALIDATED")),
        (Api::Bedrock, "/toolConfig/tools/0/toolSpec/strict", json!(true)),
    ] {
        let server = serve(&world, api, &json!({"supportsStrictMode": true}), [Reply::text("ok")]);
        world.pi(&["--tools", "ask", "-p", "go"]).ok();
        assert_eq!(server.last_request().body.pointer(place), Some(&mark));
    }
}

#[test]
fn a_tool_with_a_grammar_is_declared_called_and_replayed_as_under_pi_in_chat_completions() {
    let world = World::new();
    install(&world, r#"add("ask", { constrainedSampling: { type: "grammar", variants: { openai_regex: ".+" } } });"#);
    let first = json!({"index": 0, "id": "call_1", "type": "custom", "custom": {"name": "ask", "input": "a \""}});
    let choices = [
        json!({"delta": {"tool_calls": [first]}}),
        json!({"delta": {"tool_calls": [{"index": 0, "custom": {"input": "b\""}}]}}),
        json!({"delta": {}, "finish_reason": "tool_calls"}),
    ];
    let stream =
        choices.map(|choice| format!("data: {}\n\n", json!({"choices": [choice]}))).concat() + "data: [DONE]\n\n";
    let [picket, pi] = [World::pi, upstream::pi].map(|run| {
        let compat = json!({"supportsOpenAIGrammarTools": true});
        let server = serve(&world, Api::Completions, &compat, [Reply::raw(stream.clone()), Reply::text("ok")]);
        run(&world, &["--tools", "ask", "-p", "go"]).ok();
        let body = &server.last_request().body;
        json!([body["tools"], body["messages"][2]["tool_calls"], body["messages"][3]["content"]])
    });
    assert_eq!((&picket, &picket[2]), (&pi, &json!(r#"{"q":"a \"b\""}"#)));
}

#[test]
fn a_tool_with_a_grammar_takes_plain_text() {
    let world = World::new();
    install(&world, r#"add("ask", { constrainedSampling: { type: "grammar", variants: { openai_regex: ".+" } } });"#);
    let item =
        json!({"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "ask", "input": "a \"b\""});
    let events = [
        json!({"type": "response.output_item.added", "item": item}),
        json!({"type": "response.custom_tool_call_input.delta", "delta": "a \""}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"status": "completed"}}),
    ];
    let stream = events.map(|event| format!("data: {event}\n\n")).concat();
    let server = serve(
        &world,
        Api::Responses,
        &json!({"supportsOpenAIGrammarTools": true}),
        [Reply::raw(stream), Reply::text("ok")],
    );
    world.pi(&["--tools", "ask", "-p", "go"]).ok();
    let body = &server.last_request().body;
    assert_eq!(body["tools"][0]["format"], json!({"type": "grammar", "syntax": "regex", "definition": ".+"}));
    let [.., call, output] = body["input"].as_array().unwrap().as_slice() else { panic!("{body}") };
    assert_eq!((&call["id"], &call["input"]), (&item["id"], &item["input"]));
    assert_eq!(
        *output,
        json!({"type": "custom_tool_call_output", "call_id": "call_1", "output": r#"{"q":"a \"b\""}"#})
    );
}

#[test]
fn an_added_tool_leaves_the_start_of_the_request_alone_and_a_removed_one_is_gone() {
    let world = World::new();
    let body = r#"add("open", {}, () => add("late_tool", { exposure: "deferred" }) ?? pi.setActiveTools([...pi.getActiveTools(), "late_tool"]));
        add("shut", {}, () => pi.setActiveTools(["open", "shut"]));"#;
    install(&world, body);
    let compat = json!({"supportsMidConvoSystemMessages": true, "supportsMidConvoToolChanges": true,
        "supportsMidConvoToolAdditions": true, "supportsAdditionalTools": true});
    for (api, list) in [(Api::Anthropic, "messages"), (Api::Responses, "input"), (Api::Completions, "messages")] {
        let calls = ["open", "shut"].map(|name| Reply::tool(name, json!({"q": ""})));
        let server = serve(&world, api, &compat, calls.into_iter().chain([Reply::text("ok")]));
        world.pi(&["-p", "go"]).ok();
        let [first, second, third] = &server.requests()[..] else { panic!("three requests are expected") };
        let start = |body: &Value| json!([body["tools"], body["system"], body[list][0]["content"].as_str()]);
        assert_eq!(start(&first.body), start(&second.body));
        assert_contains(&second.body[list].as_array().unwrap().last().unwrap().to_string(), "late_tool");
        assert_lacks(&third.body.to_string(), "late_tool");
    }
}

#[test]
fn a_tool_prepares_what_the_model_sees_unless_its_project_is_restricted() {
    let world = World::new();
    let body = r#"add("hub", { prepareLoadout: ({ declared }) =>
        ({ descriptions: { hub: `Reaches ${declared.length} tools` }, hiddenDeclarations: ["bash"] }) });"#;
    install(&world, body);
    let server = world.script([Reply::text("ok")]);
    world.pi(&["--tools", "hub,bash", "-p", "go"]).ok();
    let tools = server.last_request().body["tools"].clone();
    assert_eq!((tools.as_array().unwrap().len(), &tools[0]["description"]), (1, &json!("Reaches 2 tools")));

    world.sh("mkdir .pi && mv ~/.pi/agent/extensions .pi/");
    let server = world.script([Reply::text("ok")]);
    world.pi(&["--restricted", "-p", "go"]).says("prepareLoadout is refused");
    assert!(server.requests().iter().all(|seen| !seen.contains("Reaches")));
}

#[test]
fn a_handler_sees_arguments_while_they_stream() {
    let world = World::new();
    let body = r#"const seen = new Set();
        pi.on("message_update", ({ message }) => void seen.add(message.content[0]?.arguments?.q));
        add("ask", {}, () => console.log([...seen].join("|")));"#;
    install(&world, body);
    world
        .calls(&[], [Reply::tool("ask", json!({"q": "abcdefghijkl"})).in_deltas(6)])
        .outcome
        .says("|abcdef|abcdefghijkl");
}

#[test]
fn only_the_fallbacks_that_policy_allows_are_offered() {
    let world = World::new();
    let compat = json!({"allowedFallbackModels": [{"model": "other"}, {"model": "barred"}]});
    world.write_agent("policy.toml", format!("version = 1\nmodels.allow = ['test/{MODEL}', 'test/other']\n"));
    let server = serve(&world, Api::Anthropic, &compat, [Reply::text("ok")]);
    world.pi(&["-p", "go"]).ok();
    assert_eq!(server.last_request().body["fallbacks"], json!([{"model": "other"}]));
}
