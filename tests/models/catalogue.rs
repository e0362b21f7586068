//! The built-in catalogue, `models.json`, and choosing among models.

use picket_models::ThinkingLevel;
use picket_models::registry::{self, ModelsFile};
use picket_models::wire::Api;
use serde_json::{Value, json};

use super::{configure, providers};
use crate::support::installed;
use crate::support::model::{self, ModelServer, Reply};
use crate::support::servers::{Server, status, text};
use crate::support::world::{World, assert_contains, run};

#[test]
fn the_catalogue_is_what_its_script_writes_and_every_line_is_read() {
    let (repository, world) = (installed::repository(), World::without_image());
    let stored = world.read(repository.join("runner/models/data/catalogue.jsonl"));
    let mut script = world.program(installed::deno());
    script.args(["run", "--no-config", "--allow-read"]).arg(repository.join("scripts/catalogue.ts"));
    assert!(run(script.arg(installed::upstream_pi().join("../pi-ai"))).ok().stdout == stored, "run `make catalogue`");

    let providers = providers(json!({}));
    let models: Vec<_> = providers.iter().flat_map(|provider| provider.models()).collect();
    let others: Vec<_> = providers.iter().flat_map(|provider| provider.task_models()).collect();
    assert!(others.iter().all(|model| picket_models::wire::tasks::kind_of(&model.api) == Some(model.kind())));
    // llama.cpp has no paragraph.
    assert_eq!(
        providers.len() - 1 + models.len() + others.len(),
        stored.lines().filter(|line| !line.is_empty()).count()
    );
    for model in models {
        assert!(Api::of(model).is_ok() && model.base_url.starts_with("https://"), "{model:?}");
    }
}

#[test]
fn models_json_adds_replaces_and_overrides() {
    let all = providers(json!({
        "anthropic": {
            "baseUrl": "https://gateway.test/anthropic",
            "models": [{"id": "claude-new", "headers": {"x-secret": "s"}}],
            "modelOverrides": {"claude-opus-5-5": {"cost": {"input": 99}, "maxTokens": 7}, "absent": {"name": "x"}},
        },
        "local": {"baseUrl": "http://localhost:11434/v1", "api": "openai-completions", "compat": {"a": 1, "b": 1},
            "models": [{"id": "m", "compat": {"b": 2}}]},
    }));
    let (anthropic, built_in) = (&all[0], providers(json!({})).remove(0));
    let (changed, original) = (anthropic.default_model().unwrap(), built_in.default_model().unwrap());
    assert_eq!((changed.cost.input, changed.cost.output, changed.max_tokens), (99.0, original.cost.output, 7));
    assert_eq!(anthropic.models().len(), built_in.models().len() + 1);
    assert!(anthropic.models().iter().all(|model| model.origin().unwrap() == "https://gateway.test"));
    let added = anthropic.model("claude-new").unwrap();
    assert_eq!((&*added.api, json!(added).get("headers")), ("anthropic-messages", None));
    let local = all.last().unwrap().model("m").unwrap();
    assert_eq!((&*local.name, local.context_window, json!(local.compat)), ("m", 128_000, json!({"a": 1, "b": 2})));
}

#[test]
fn a_whole_number_may_be_written_in_any_way() {
    let text = r#"{"providers": {"p": {"baseUrl": "http://localhost", "api": "openai-completions", "models": [
        {"id": "m", "contextWindow": 200000.0, "maxTokens": 8e3, "cost": {"tiers": [{"inputTokensAbove": 1e5}]}}]}}}"#;
    let all =
        registry::providers(&ModelsFile::parse(text.into()).unwrap(), &Default::default(), |_| Default::default()).0;
    let model = all.last().unwrap().model("m").unwrap();
    assert_eq!((model.context_window, model.max_tokens), (200_000, 8_000));
    assert_eq!(model.cost.tiers[0].input_tokens_above, 100_000);
}

#[test]
fn a_model_is_found_by_a_part_of_its_name() {
    let provider = |ids: &[&str]| json!({"baseUrl": "http://localhost", "api": "openai-completions", "models": Vec::from_iter(ids.iter().map(|id| json!({"id": id})))});
    let all = providers(json!({
        "one": provider(&["zork-1", "zork-2", "zork-2-20260101", "twin", "tag:high", "keyless/zork-1"]),
        "two": provider(&["twin"]),
        "keyless": provider(&["zork-1", "zork-9", "lone"]),
    }));
    let resolve = |provider, pattern| {
        let choice = registry::resolve(&all, |provider| ["one", "two"].contains(&&*provider.id), provider, pattern);
        choice
            .map(|choice| (choice.model.reference(), choice.thinking, choice.warning.is_some()))
            .map_err(|error| error.to_string())
    };
    let high = Some(ThinkingLevel::High);
    for (provider, pattern, expected) in [
        (None, "ZORK", ("one/zork-2", None, false)),
        (None, "zork-1:high", ("one/zork-1", high, false)),
        (None, "tag:high", ("one/tag:high", None, false)),
        (None, "one/tag:high", ("one/tag:high", None, false)),
        (None, "two/tw", ("two/twin", None, false)),
        (Some("TWO"), "twin", ("two/twin", None, false)),
        (None, "lone", ("keyless/lone", None, false)),
        (None, "keyless/zork-1", ("one/keyless/zork-1", None, false)),
        (None, "two/fresh:high", ("two/fresh", high, true)),
    ] {
        assert_eq!(resolve(provider, pattern), Ok((expected.0.to_owned(), expected.1, expected.2)), "{pattern}");
    }
    assert_contains(&resolve(None, "twin").unwrap_err(), "one/twin or two/twin");
    assert_contains(&resolve(None, "nothing-like-it").unwrap_err(), "--list-models");
    assert_contains(&resolve(None, "").unwrap_err(), "no model");
    assert_contains(&resolve(Some("three"), "twin").unwrap_err(), "no provider `three`");

    let models: Vec<_> = all.iter().rev().take(3).flat_map(|provider| provider.models()).cloned().collect();
    let scope = registry::scope(&models, &["two/*:low", "twin", "lon", "absent*"].map(str::to_owned));
    let chosen: Vec<_> = scope.models.iter().map(|choice| (choice.model.reference(), choice.thinking)).collect();
    assert_eq!(
        chosen,
        [("two/twin".into(), Some(ThinkingLevel::Low)), ("one/twin".into(), None), ("keyless/lone".into(), None)]
    );
    assert_eq!(scope.warnings.len(), 1);
}

#[test]
fn a_broken_models_json_is_named_and_no_key_is_quoted() {
    let world = World::without_image();
    let with = |provider: Value| json!({"providers": {"p": provider}}).to_string();
    let model =
        |model: Value| with(json!({"baseUrl": "http://localhost", "api": "openai-completions", "models": [model]}));
    for (text, says) in
        [("{\n\"providers\": {\"p\": sk-secret", "line 2"), ("\"sk-secret\"", "an object with `providers`")]
    {
        world.write_agent("models.json", text);
        world.pi(&["auth", "list"]).fails("models.json is not valid").says(says).never_says("sk-secret");
    }
    for (text, says) in [
        (with(json!("sk-secret")), "a provider's settings"),
        (with(json!({"headers": "Bearer sk-secret"})), "expected a map"),
        (with(json!({"api": "openai-completions", "models": [{"id": "m"}]})), "`baseUrl` of p/m is missing"),
        (with(json!({"baseUrl": "http://localhost", "models": [{"id": "m"}]})), "has no `api`"),
        (model(json!({"id": "m", "baseUrl": "https://me:sk-secret@host.test"})), "holds a user or a password"),
        (model(json!({"id": "m", "contextWindow": "big"})), "p/m has a wrong `contextWindow`"),
        (model(json!({"id": "m", "maxTokens": -1.0})), "p/m has a wrong `maxTokens`"),
        (model(json!({"name": "m"})), "has no `id`"),
        (model(json!("sk-secret")), "has no `id`"),
        (model(json!({"id": "m", "inputLimits": {"images": {"resize": {"maxWidth": "sk-secret"}}}})), "`inputLimits`"),
    ] {
        world.write_agent("models.json", text);
        world.pi(&["auth", "list"]).ok().says("is left out").says(says).never_says("sk-secret");
    }

    let commented = "{ // mine\r\n \"providers\": {\"anthropic\": {\"apiKey\": \"k\",},},}";
    let utf16: Vec<u8> = format!("\u{feff}{commented}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [commented.into(), utf16] {
        world.write_agent("models.json", bytes);
        assert_eq!(world.pi(&["auth", "list", "--json"]).ok().json()[0]["source"], "models_json");
    }
}

#[test]
fn a_bad_entry_costs_only_itself() {
    let mut world = World::new();
    let server = ModelServer::with(|_| Reply::text("it runs"));
    let mut good = server.provider(model::Api::Anthropic);
    good["models"].as_array_mut().unwrap().insert(0, json!({"id": "odd", "maxTokens": "many"}));
    let gateway = json!({"baseUrl": "https://gateway.invalid", "headers": 7});
    configure(&world, json!({"github-copilot": {"models": [{"id": "gpt-new"}]}, "groq": gateway, "test": good}));
    let ran = world.pi(&["-p", "hi"]).ok().says("it runs").says("test/odd has a wrong `maxTokens`");
    assert_eq!(ran.says("Picket does not offer the provider github-copilot").stderr.matches("gpt-new").count(), 1);

    // Its models must not go around the gateway that the entry named.
    world.set_env("GROQ_API_KEY", "only-for-listing");
    let listed = world.pi(&["--list-models"]).ok().says("the provider groq is left out").says("scripted-2");
    assert!(!listed.stdout.contains("groq"), "{listed}");
    world.pi(&["--model", "openai-codex/gpt-6", "-p", "hi"]).says("Use `openai` with an API key");
    world.pi(&["auth", "login", "google-ai-ultra"]).fails("Use `google` or `google-vertex`");
}

#[test]
fn update_fetches_models_but_moves_no_key() {
    let mut world = World::without_image();
    let service = Server::http(|seen| {
        let model = |id, base_url| json!({"id": id, "api": "openai-completions", "baseUrl": base_url, "contextWindow": 77_000, "headers": {"x": "y"}});
        let own = "https://api.groq.com/openai/v1";
        match seen.target.as_str() {
            "/api/models/providers/groq?types=chat" => text(
                json!([
                    model("fresh", own),
                    model("openai/gpt-oss-120b", own),
                    model("moved", "https://other.invalid"),
                    7
                ])
                .to_string(),
            ),
            "/api/models/providers/xai?types=chat" => status(500, &[]),
            _ => status(404, &[]),
        }
    });
    world.set_env("PICKET_CATALOGUE_URL", format!("http://127.0.0.1:{}", service.port));
    world.set_env("GROQ_API_KEY", "only-for-listing");
    world.pi(&["update", "--models"]).fails("keep the models that they had: xai").says("Fetched 2 models");
    assert!(service.requests().iter().all(|seen| seen.header("authorization").is_empty()));
    let fetched = |world: &World| {
        let models = world.pi(&["--list-models", "--mode", "json"]).ok().json();
        let models = models.as_array().unwrap().iter().filter(|model| model["contextWindow"] == 77_000);
        Value::from_iter(models.map(|model| json!([model["id"], model["headers"]])))
    };
    assert_eq!(fetched(&world), json!([["fresh", null], ["openai/gpt-oss-120b", null]]));

    // What was fetched under another release is older than this one's own.
    let stored = world.agent.join("picket/catalogue.json");
    world.write(&stored, world.read(&stored).replace(r#""over": ""#, r#""over": "0"#));
    assert_eq!(fetched(&world), json!([]));
    world.write(&stored, "{");
    world.pi(&["--list-models"]).ok().says("catalogue.json is damaged").says("gpt-oss-120b");
}
