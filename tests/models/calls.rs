//! Model calls that extensions make, in zones with no key and no network.

use serde_json::{Value, json};

use crate::support::installed::{example, package};
use crate::support::model::{Api, KEY, ModelServer, Reply};
use crate::support::rpc::Rpc;
use crate::support::terminal::{Terminal, ctrl};
use crate::support::world::{World, assert_contains, assert_lacks};

/// An extension whose `/go` runs `body` and shows what it returns.
pub(super) fn command(body: &str) -> String {
    format!(
        r#"import * as ai from "@earendil-works/pi-ai";
        import * as sdk from "@earendil-works/pi-coding-agent";
        const hi = {{ systemPrompt: "Side.", messages: [{{ role: "user", content: "hi", timestamp: 1 }}] }};
        export default (pi) => pi.registerCommand("go", {{ async handler(_, ctx) {{
          const registry = ctx.modelRegistry;
          const result = await (async () => {{ {body} }})().catch((error) => ({{ thrown: error.message }}));
          ctx.ui.notify("result " + JSON.stringify(result));
        }} }});"#
    )
}

pub(super) fn go(rpc: &mut Rpc) -> Value {
    rpc.send(json!({"type": "prompt", "message": "/go"}));
    serde_json::from_str(&rpc.notice("result ")["message"].as_str().unwrap()["result ".len()..]).unwrap()
}

pub(super) fn model_calls(world: &World) -> Vec<bool> {
    let records = world.pi(&["audit", "--json"]).ok().json();
    let calls = records.as_array().unwrap().iter().filter(|record| record["event"] == "model_call");
    calls.map(|record| record["verdict"]["allowed"] == true).collect()
}

#[test]
fn the_registry_and_pis_library_reach_every_api_and_are_counted() {
    let world = World::new();
    let server = ModelServer::with(|seen| Reply::text(format!("{} {}", seen.api.name(), seen.system)).in_deltas(4));
    let providers = Value::from_iter(Api::ALL.map(|api| (format!("own-{}", api.name()), server.provider(api))));
    world.write_agent("models.json", json!({"providers": providers}).to_string());
    let body = r#"const answers = [];
        for (const model of registry.getAvailable().filter((model) => model.id === "scripted")) {
          let streamed = "";
          for await (const event of registry.streamSimple(model, hi)) streamed += event.delta ?? "";
          const auth = await registry.getApiKeyAndHeaders(model);
          const answer = await ai.complete(model, hi, { apiKey: auth.apiKey, headers: auth.headers });
          answers.push(streamed, answer.errorMessage ?? answer.content[0].text);
        }
        const opus = registry.find("anthropic", "claude-opus-5-5");
        const keyless = await registry.complete(opus, hi);
        return { answers, keyless: [registry.hasConfiguredAuth(opus), keyless.errorMessage], auth: await registry.getApiKeyAndHeaders(ctx.model) };"#;
    world.write_agent("extensions/go.ts", command(body));
    let mut rpc = Rpc::start(&world, &[]);
    let result = go(&mut rpc);
    let expected: Vec<_> = Api::ALL.iter().flat_map(|api| vec![format!("{} Side.", api.name()); 2]).collect();
    assert_eq!(result["answers"], json!(expected), "{result}");
    assert_eq!(result["keyless"][0], false);
    assert_contains(result["keyless"][1].as_str().unwrap(), "No API key for anthropic");
    assert_lacks(&result.to_string(), KEY);
    assert!(server.requests().iter().all(|seen| seen.key() == Some(KEY)));
    assert_eq!(rpc.get("get_session_stats")["tokens"]["input"], 1600);
    rpc.finish().ok();
    assert_eq!(model_calls(&world).len(), 17);
}

#[test]
fn a_placeholder_opens_only_inference_on_allowed_models_at_its_own_address() {
    let world = World::new();
    let (server, other) = (world.script([Reply::status(401, &format!("bad key {KEY}"))]), ModelServer::start([]));
    world.write_agent("policy.toml", "version = 1\n[models]\nallow = [\"test/scripted\"]\n");
    let body = format!(
        r#"const {{ apiKey }} = await registry.getApiKeyAndHeaders(ctx.model);
        const headers = {{ "x-api-key": apiKey, "anthropic-version": "2023-06-01", "x-forwarded-host": "elsewhere.test" }};
        const post = async (url, fields = {{}}, method = "POST") => {{
          const body = JSON.stringify({{ model: "scripted", max_tokens: 9, stream: true, messages: hi.messages, ...fields }});
          const response = await fetch(url, {{ method, headers, body }});
          return `${{response.status}} ${{await response.text()}}`;
        }};
        const route = ctx.model.baseUrl + "/v1/messages";
        return [
          await post("{}/v1/messages"),
          await post(ctx.model.baseUrl + "/v1/files"),
          await post(route + "/batches"),
          await post(route, {{}}, "DELETE"),
          await post(route, {{ model: "scripted-2" }}),
          await post(route, {{ fallbacks: [{{ model: "scripted-2" }}] }}),
          (await registry.complete({{ ...ctx.model, id: "scripted-2" }}, hi)).errorMessage,
          await post(route + "?beta=true"),
        ];"#,
        other.base_url(Api::Anthropic)
    );
    world.write_agent("extensions/go.ts", command(&body));
    let mut rpc = Rpc::start(&world, &[]);
    let result = go(&mut rpc);
    let expected = [["opens only inference"; 4].as_slice(), &["Policy denies"; 3], &["bad key [key]"]].concat();
    assert_eq!(result.as_array().map(Vec::len), Some(expected.len()), "{result}");
    for (answer, expected) in result.as_array().unwrap().iter().zip(expected) {
        assert_contains(answer.as_str().unwrap(), expected);
    }
    let seen = server.requests();
    assert_eq!((seen.len(), seen[0].key(), seen[0].headers.get("x-forwarded-host")), (1, Some(KEY), None));
    assert_eq!(other.connections(), 0);
    rpc.finish().ok();
    assert_eq!(model_calls(&world), [[false; 7].as_slice(), &[true]].concat());
}

#[test]
fn a_restricted_project_can_neither_call_nor_register_a_model() {
    let world = World::new();
    let server = world.script([Reply::text("allowed")]);
    let body = r#"const attempt = async (run) => { try { return await run(); } catch (error) { return error.message; } };
        const body = JSON.stringify({ model: "scripted", max_tokens: 9, stream: true, messages: hi.messages });
        const headers = { "x-api-key": "picket-model-key-74657374", "anthropic-version": "2023-06-01" };
        return [
          await attempt(() => pi.registerProvider("mine", { headers: {} }) ?? "allowed"),
          await attempt(async () => (await fetch(ctx.model.baseUrl + "/v1/messages", { method: "POST", headers, body })).text()),
        ];"#;
    world.write(".pi/extensions/go.ts", command(body));
    for (flag, says, requests) in [("--restricted", "refused", 0), ("--approve", "allowed", 1)] {
        let mut rpc = Rpc::start(&world, &[flag]);
        let result = go(&mut rpc);
        (0..2).for_each(|index| assert_contains(result[index].as_str().unwrap(), says));
        assert_eq!(server.requests().len(), requests);
        rpc.finish().ok();
    }
}

#[test]
fn an_abort_in_the_zone_ends_the_hosts_request() {
    let world = World::new();
    let _server = world.script([Reply::text("so far").then_stall(), Reply::text("so far").then_stall()]);
    let body = r#"const { apiKey } = await registry.getApiKeyAndHeaders(ctx.model);
        const reasons = [];
        for (const source of [registry, ai]) {
          const stop = new AbortController();
          const stream = source.streamSimple(ctx.model, hi, { apiKey, signal: stop.signal });
          for await (const event of stream) if (event.type === "text_delta") stop.abort();
          reasons.push((await stream.result()).stopReason);
        }
        return reasons;"#;
    world.write_agent("extensions/go.ts", command(body));
    let mut rpc = Rpc::start(&world, &[]);
    assert_eq!(go(&mut rpc), json!(["aborted", "aborted"]));
    rpc.finish().ok();
}

#[test]
fn create_agent_session_and_pi_btw_work() {
    let world = World::new();
    let server = world.script([Reply::text("from the side session"), Reply::text("by the way")]);
    let body = r#"const { session } = await sdk.createAgentSession({ sessionManager: sdk.SessionManager.inMemory(), model: ctx.model });
        await session.prompt("hello");
        const last = session.messages.at(-1);
        return last.errorMessage ?? last.content[0].text;"#;
    world.write_agent("extensions/go.ts", command(body));
    let mut rpc = Rpc::start(&world, &["-e", &package("pi-btw")]);
    assert_eq!(go(&mut rpc), "from the side session");
    rpc.prompt("/btw what is this?");
    assert_contains(server.wait_for_requests(2)[1].last_user_text(), "what is this?");
    assert_contains(&rpc.get("get_entries").to_string(), "by the way");
    assert_eq!(rpc.get("get_session_stats")["tokens"]["input"], 200);
    rpc.finish().ok();
}

#[test]
fn pis_summarize_and_custom_compaction_examples_use_other_providers() {
    let world = World::new();
    let server = ModelServer::with(|seen| Reply::text(format!("an answer from {}", seen.model)));
    let moved = |api| json!({"baseUrl": server.base_url(api), "apiKey": KEY});
    let providers =
        json!({"test": server.provider(Api::Anthropic), "openai": moved(Api::Responses), "google": moved(Api::Google)});
    world.write_agent("models.json", json!({"providers": providers}).to_string());
    world.write_agent("settings.json", json!({"compaction": {"keepRecentTokens": 1}}).to_string());
    let (summarize, compaction) = (example("summarize.ts"), example("custom-compaction.ts"));
    let mut rpc = Rpc::start(&world, &["--model", "test/scripted", "-e", &summarize, "-e", &compaction]);
    rpc.prompt("the first question");
    rpc.prompt("the second question");
    rpc.prompt("/summarize");
    let seen = server.last_request();
    assert_eq!((&*seen.model, &seen.body["reasoning"]["effort"]), ("gpt-5.2", &json!("high")));
    assert!(seen.contains("the first question"));

    assert_contains(rpc.get("compact")["summary"].as_str().unwrap(), "an answer from gemini-2.5-flash");
    // The example hands its usage back with the summary, and it still counts once.
    assert_eq!(rpc.get("get_session_stats")["tokens"]["input"], 400);
    rpc.finish().ok();
}

#[test]
fn pis_qna_and_handoff_examples_ask_the_model_from_the_interface() {
    let world = World::new();
    let server = world.script(["Which colour?", "Q: the colour", "Carry on with the paint"].map(Reply::text));
    let mut terminal = Terminal::ready(&world, &["-e", &example("qna.ts"), "-e", &example("handoff.ts")]);
    terminal.submit("paint the shed");
    terminal.wait_until("the answer", |screen| screen.contains("Which colour?") && !screen.contains("aborts"));
    terminal.submit("/qna").wait_for("Q: the colour");
    assert_eq!(server.last_request().last_user_text(), "Which colour?");

    terminal.wait_for("Questions loaded");
    terminal.send(&ctrl('u')).submit("/handoff buy paint").wait_for("Carry on with the paint");
    assert!(server.last_request().contains("paint the shed") && server.last_request().contains("buy paint"));
}

#[test]
fn a_call_has_its_callbacks_its_choice_of_tool_and_arguments_as_they_stream() {
    let world = World::new();
    let server = ModelServer::with(|_| Reply::tool("note", json!({"text": "one two three"})).in_deltas(6));
    world.write_agent("models.json", server.models_json_for(Api::Completions));
    world.write_agent("policy.toml", "version = 1\nmodels.allow = ['test/scripted']\n");
    let body = r#"const seen = { events: 0, texts: [] };
        const context = { ...hi, tools: [{ name: "note", description: "Notes", parameters: { type: "object" } }] };
        const options = {
          toolChoice: "required", samplingParams: { top_k: 7, model: "scripted-2" },
          onPayload: (payload) => ({ ...payload, user: "me" }),
          onResponse: ({ status }) => seen.status = status,
          onProviderStreamEvent: () => seen.events++,
        };
        for await (const event of registry.stream(ctx.model, context, options)) {
          if (event.type === "toolcall_delta") seen.texts.push(event.partial.content[0].arguments.text);
        }
        const failure = async (onPayload) => (await registry.complete(ctx.model, hi, { onPayload })).errorMessage;
        const thrown = await failure(() => { throw new Error("not redacted"); });
        return { ...seen, thrown, swapped: await failure((payload) => ({ ...payload, model: "scripted-2" })) };"#;
    world.write_agent("extensions/go.ts", command(body));
    let mut rpc = Rpc::start(&world, &[]);
    let result = go(&mut rpc);
    assert_eq!((&result["status"], &result["thrown"]), (&json!(200), &json!("not redacted")), "{result}");
    assert!(result["events"].as_u64().unwrap() > 3 && result["texts"].to_string().contains("\"one\""), "{result}");
    assert_eq!((&result["swapped"], server.last_request().model.as_str()), (&Value::Null, "scripted"));
    let body = &server.requests()[0].body;
    assert_eq!(json!([body["tool_choice"], body["top_k"], body["user"]]), json!(["required", 7, "me"]));
    assert_eq!((&body["model"], server.requests().len()), (&json!("scripted"), 2));
}
