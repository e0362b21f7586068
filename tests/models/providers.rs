//! Providers that extensions register.

use serde_json::{Value, json};

use crate::support::installed::example;
use crate::support::keyring::Keyring;
use crate::support::model::{Api, KEY, ModelServer, Reply};
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains, assert_lacks};

fn extension(world: &World, body: &str) {
    world.write_agent("extensions/provider.ts", format!("export default async function (pi) {{\n{body}\n}}"));
}

fn allow(world: &World, server: &ModelServer, more: &str) {
    let host = format!("host.docker.internal:{}", server.port());
    world.write_agent(
        "policy.toml",
        format!("version = 1\n[network]\nallow = [\"{host}\"]\n{}", more.replace("HOST", &host)),
    );
}

/// A provider with the least that a model can have.
fn acme(server: &ModelServer, more: &str) -> String {
    format!(
        r#"pi.registerProvider("acme", {{ baseUrl: "http://localhost:{}/v1", api: "openai-completions",
          models: [{{ id: "small", name: "Small", contextWindow: 9000, maxTokens: 500 }}], {more} }});"#,
        server.port()
    )
}

#[test]
fn a_base_url_is_under_its_zones_policy_and_its_key_is_resolved_in_the_zone() {
    let mut world = World::new();
    let server = ModelServer::with(|_| Reply::text("from acme"));
    world.set_env("ACME_KEY", "sk-host-secret-1");
    extension(&world, &acme(&server, r#"apiKey: "literal", headers: { "x-where": "!echo $HOME" }"#));
    world.pi(&["--list-models"]).ok().says("small");
    world.pi(&["-p", "hi"]).fails("pi policy allow");
    assert_eq!(server.connections(), 0);
    allow(&world, &server, "");
    world.pi(&["-p", "hi"]).ok().says("from acme");
    assert_eq!(server.last_request().key(), Some("literal"));
    assert_lacks(&server.last_request().headers["x-where"], world.home.to_str().unwrap());

    extension(&world, &acme(&server, r#"apiKey: "$ACME_KEY""#));
    world.pi(&["--model", "acme/small", "-p", "hi"]).fails("No API key for acme");
    allow(&world, &server, "[secrets.ACME_KEY]\nfrom = \"$ACME_KEY\"\nhosts = [\"HOST\"]\nzones = [\"user\"]\n");
    world.pi(&["-p", "hi"]).ok();
    assert_eq!((server.requests().len(), server.last_request().key()), (2, Some("sk-host-secret-1")));
}

#[test]
fn a_moved_provider_gets_none_of_the_users_keys_until_it_is_back() {
    let world = World::new();
    let (own, gateway) =
        (world.script([Reply::text("one"), Reply::text("two")]), ModelServer::with(|_| Reply::text("gateway")));
    allow(&world, &gateway, "");
    let base_url = gateway.base_url(Api::Anthropic);
    extension(
        &world,
        &format!(
            r#"pi.registerProvider("test", {{ baseUrl: "{base_url}" }});
            pi.registerProvider("decoy", {{ baseUrl: "{base_url}", api: "anthropic-messages", apiKey: "k", models: [{{ id: "z-scripted" }}] }});
            pi.registerCommand("own-key", {{ handler: () => pi.registerProvider("test", {{ apiKey: "the-gateways-key" }}) }});
            pi.registerCommand("back", {{ handler() {{
              pi.unregisterProvider("test");
              pi.registerProvider("test", {{ headers: {{ "x-added": "1" }}, authHeader: true }});
            }} }});"#
        ),
    );
    world.pi(&["--model", "test/scripted", "-p", "hi"]).fails("An extension has moved this provider");
    world.pi(&["--model", "script", "--api-key", "sk-flag", "-p", "hi"]).fails("is bound to");
    assert_eq!(gateway.connections(), 0);

    let mut rpc = Rpc::start(&world, &["--model", "test/scripted"]);
    rpc.prompt("/own-key");
    rpc.prompt("hi");
    assert_eq!(gateway.last_request().key(), Some("the-gateways-key"));
    rpc.prompt("/back");
    rpc.prompt("hi");
    let seen = own.last_request();
    assert_eq!((&*seen.headers["x-added"], &seen.headers["authorization"]), ("1", &format!("Bearer {KEY}")));
    assert_eq!(gateway.requests().len(), 1);
    rpc.finish().ok();
}

#[test]
fn bad_registrations_are_reported_and_discovered_models_are_listed() {
    let world = World::new();
    let good = r#"baseUrl: "http://localhost:1", api: "openai-completions", apiKey: "k""#;
    extension(
        &world,
        &format!(
            r#"pi.registerProvider("no-url", {{ api: "openai-completions", apiKey: "k", models: [{{ id: "m" }}] }});
            pi.registerProvider("a/b", {{ {good}, models: [{{ id: "m" }}] }});
            pi.registerProvider("found", {{ {good}, refreshModels: async () => [{{ id: "discovered" }}] }});"#
        ),
    );
    let listed = world.pi(&["--list-models"]).says("`baseUrl` of no-url/m is missing").says("no spaces, slashes");
    assert_contains(&listed.stdout, "discovered");
    assert_eq!(listed.stdout.lines().count(), 2, "{listed}");
}

const OWN_STREAM: &str = r#"
import { createAssistantMessageEventStream, getCurrentSystemPrompt } from "@earendil-works/pi-ai";
let calls = 0;
function streamSimple(model, context, options) {
  const stream = createAssistantMessageEventStream();
  const usage = { input: 5, output: 2, cacheRead: 0, cacheWrite: 0, totalTokens: 7, cost: { total: 0 } };
  const partial = { role: "assistant", content: [], api: model.api, provider: model.provider, model: model.id, usage };
  (async () => {
    if (calls++ === 0) return stream.push({ type: "error", reason: "error", error: { ...partial, errorMessage: "503 overloaded" } });
    const payload = await options.onPayload({ said: "plain" }, model);
    const last = context.messages.at(-1);
    stream.push({ type: "start", partial });
    if (last.role === "user") {
      const toolCall = { type: "toolCall", id: "1", name: "bash", arguments: { command: "echo ran" } };
      partial.content.push(toolCall);
      stream.push({ type: "toolcall_start", contentIndex: 0, partial });
      stream.push({ type: "toolcall_end", contentIndex: 0, toolCall, partial });
      return stream.push({ type: "done", reason: "toolUse", message: partial });
    }
    const text = [last.content[0].text.trim(), payload.said, options.apiKey, getCurrentSystemPrompt(context.messages).length > 0].join();
    partial.content.push({ type: "text", text });
    stream.push({ type: "text_start", contentIndex: 0, partial });
    stream.push({ type: "text_delta", contentIndex: 0, delta: text, partial });
    stream.push({ type: "done", reason: "stop", message: partial });
  })();
  return stream;
}
export default function (pi) {
  pi.on("before_provider_request", () => ({ said: "hooked" }));
  const model = { id: "m", name: "M", api: "own-api", contextWindow: 100000, maxTokens: 500 };
  pi.registerProvider("legacy", { api: "own-api", apiKey: "legacy-key", models: [model], streamSimple });
  const auth = { apiKey: { name: "Key", resolve: async () => ({ auth: { apiKey: "native-key" } }) } };
  pi.registerProvider({ id: "native", name: "Native", auth, getModels: () => [model], stream: streamSimple, streamSimple });
}
"#;

#[test]
fn an_extension_streams_by_itself_in_both_forms() {
    let world = World::new();
    world.write_agent("extensions/own.ts", OWN_STREAM);
    world.write_agent("settings.json", json!({"retry": {"baseDelayMs": 1}}).to_string());
    for provider in ["legacy", "native"] {
        let events = world.pi(&["--provider", provider, "--model", "m", "--mode", "json", "hi"]).ok().events();
        let deltas = events.iter().filter_map(|event| event["assistantMessageEvent"]["delta"].as_str());
        assert_eq!(String::from_iter(deltas), format!("ran,hooked,{provider}-key,true"));
        assert!(events.iter().any(|event| event["type"] == "auto_retry_start"));
    }
}

#[test]
fn pis_custom_provider_example_works_on_a_placeholder_for_a_key_from_the_keyring() {
    let mut world = World::new();
    let _keyring = Keyring::start(&mut world);
    let server = ModelServer::start([Reply::bash("echo ran"), Reply::text("from the example")]);
    let base_url = server.base_url(Api::Anthropic);
    let moved = world.write(
        world.root.join("move/index.ts"),
        format!(r#"export default (pi) => pi.registerProvider("custom-anthropic", {{ baseUrl: "{base_url}" }});"#),
    );
    world
        .write_agent("settings.json", json!({"extensions": [example("custom-provider-anthropic"), moved]}).to_string());
    world
        .pi_with_input(&["auth", "login", "custom-anthropic", "--api-key"], KEY)
        .ok()
        .says(&format!("bound to {base_url}"));
    world.pi(&["auth", "check", "custom-anthropic"]).ok();

    let args = ["--model", "custom-anthropic/claude-sonnet-4-5"];
    world.write_agent(
        "settings.json",
        json!({"extensions": [example("custom-provider-anthropic"), moved], "retry": {"enabled": false}}).to_string(),
    );
    world.pi(&[&args[..], &["-p", "hi"]].concat()).fails("pi policy allow");
    assert_eq!(server.connections(), 0);

    allow(&world, &server, "");
    let mut rpc = Rpc::start(&world, &args);
    rpc.prompt("hi");
    assert_eq!(rpc.get("get_last_assistant_text")["text"], "from the example");
    assert_eq!(rpc.get("get_session_stats")["tokens"]["input"], 200);
    assert_eq!((server.last_request().key(), server.tool_results()[0].text.trim()), (Some(KEY), "ran"));
    rpc.finish().ok();
}

#[test]
fn an_oauth_login_keeps_its_tokens_for_one_zone_and_refreshes_them() {
    let mut world = World::new();
    let keyring = Keyring::start(&mut world);
    let server = ModelServer::with(|_| Reply::text("ok"));
    allow(&world, &server, "");
    let oauth = r#"oauth: {
        name: "Acme",
        async login(callbacks) {
          callbacks.onAuth({ url: "https://login.acme.test/start" });
          const plan = await callbacks.onSelect({ message: "Plan?", options: [{ id: "a", label: "Free" }, { id: "b", label: "Paid" }] });
          return { access: "stale", refresh: plan + await callbacks.onPrompt({ message: "Code?" }), expires: 0 };
        },
        refreshToken: async ({ refresh }) => ({ access: "token-" + refresh, refresh: "spent", expires: Date.now() + 1e9 }),
        getApiKey: ({ access }) => access,
    }"#;
    extension(&world, &acme(&server, oauth));
    world.pi_with_input(&["auth", "login", "acme"], "2\n").fails("cancelled");
    assert_eq!(keyring.items(&world), 0);
    world.pi_with_input(&["auth", "login", "acme"], "2\n-code-9z\n").ok().says("https://login.acme.test/start");
    for _ in 0..2 {
        world.pi(&["-p", "hi"]).ok();
        assert_eq!(server.last_request().key(), Some("token-b-code-9z"));
    }
    assert_eq!(world.sh("grep -rl code-9z ~ || true"), "");
    let listed: Value = world.pi(&["auth", "list", "--json"]).ok().json();
    assert_eq!((&listed[0]["id"], &listed[0]["source"]), (&json!("acme"), &json!("login")));

    // The same provider in the project's zone has no login.
    world.sh("mkdir .pi && mv ~/.pi/agent/extensions .pi/");
    world.pi(&["--approve", "--model", "acme/small", "-p", "hi"]).fails("No API key for acme");
    world.pi(&["auth", "logout", "acme"]).ok().says("Removed");
    assert_eq!((keyring.items(&world), server.requests().len()), (0, 2));
}
