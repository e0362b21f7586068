//! Decision and image models.

use serde_json::{Value, json};

use super::calls::{command, go, model_calls};
use super::configure;
use crate::support::installed::example;
use crate::support::model::{Api, KEY, ModelServer, Reply};
use crate::support::rpc::Rpc;
use crate::support::servers::{Server, json_answer, status, text};
use crate::support::upstream;
use crate::support::world::{World, assert_contains, assert_lacks};

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const CASE: &str = r#"{ state: { text: "It broke" }, questions: {
    mood: { type: "choice", instructions: "Mood?", criteria: { glad: "Glad", sad: "" } },
    haste: { type: "score", instructions: "Haste?", criteria: ["none", "some"] },
    bug: { type: "bool", instructions: "A bug?", criteria: { true: "", false: "" } },
} }"#;

/// Answers on the route of each API.
fn service() -> Server {
    Server::http(|seen| {
        let usage = json!({"input_tokens": 1000, "output_tokens": 0});
        let decided = json!({"usage": usage, "answers": {
            "mood": {"type": "choice", "choice": "sad", "probabilities": {"glad": 0.25, "sad": 0.75}, "confidence": 0.5},
            "haste": {"type": "score", "score": 0.5, "confidence": 0.25},
            "bug": {"type": "noul", "noul": 0.75},
        }});
        let drawn =
            json!({"prompt_tokens": 0, "completion_tokens": 2000, "completion_tokens_details": {"image_tokens": 2000}});
        let images = json!([{"image_url": {"url": format!("data:image/png;base64,{PNG}")}}]);
        match seen.target.as_str() {
            _ if String::from_utf8_lossy(&seen.body).contains("refuse") => {
                status(403, &[]).map(|_| text(format!("bad {}", seen.header("authorization"))).into_body())
            }
            "/v1/systemone" => json_answer(decided),
            "/v1/run" => json_answer(json!({"success": true, "result": {"state": "Completed", "result": decided}})),
            "/v1/decisions" => json_answer(json!({"usage": usage, "answers": [
                {"name": "mood", "type": "choice", "choice": "sad", "confidence": 0.5, "probabilities": [{"value": "sad", "probability": 0.75}]},
                {"name": "haste", "type": "score", "score": 0.5, "confidence": 0.25},
                {"name": "bug", "type": "predicate", "probability": 0.75},
            ]})),
            "/v1/images" => {
                json_answer(json!({"usage": drawn, "data": [{"b64_json": PNG, "media_type": "image/png"}]}))
            }
            "/v1/chat/completions" => {
                json_answer(json!({"usage": drawn, "choices": [{"message": {"content": "Here.", "images": images}}]}))
            }
            _ => status(404, &[]),
        }
    })
}

/// Makes `lab` a provider at `service`, beside the scripted one. A decision costs $1, and an image $2.
fn with_lab(world: &World, chat: &ModelServer, service: &Server) {
    let cost = json!({"input": 1000, "output": 0, "cacheRead": 0, "cacheWrite": 0, "imageOutput": 1000});
    let model = |kind, id, api| json!({"type": kind, "id": id, "api": api, "input": ["text", "image"], "cost": cost});
    let mut models = [
        model("classifier", "one", "typesafe-system-one"),
        model("classifier", "wrapped", "cloudflare-workers-ai-system-one"),
        model("classifier", "decisions", "openai-decisions"),
        model("image", "one", "openrouter-images"),
        model("image", "chatty", "openrouter-chat-images"),
    ];
    models[..3].iter_mut().for_each(|model| model["contextWindow"] = 9000.into());
    let lab = json!({"baseUrl": format!("http://127.0.0.1:{}/v1", service.port), "apiKey": KEY, "models": models});
    configure(world, json!({"test": chat.provider(Api::Anthropic), "lab": lab}));
}

#[test]
fn each_api_sends_and_gives_what_it_does_under_pi() {
    let (world, chat) = (World::new(), ModelServer::start([]));
    let body = format!(
        r#"const [image, results] = [{{ type: "image", data: "{PNG}", mimeType: "image/png" }}, []];
        for (const model of await registry.getAvailableOfType("classifier", "lab")) {{
          results.push(await registry.classify(model, {CASE}), await registry.classify(model, {{ ...{CASE}, images: [image] }}));
        }}
        for (const model of await registry.getAvailableOfType("image", "lab")) {{
          const input = [{{ type: "text", text: "A fox" }}, image];
          results.push(await registry.generateImages(model, {{ input }}, {{ aspectRatio: "16:9", size: "2K" }}));
        }}
        return results.map((it) => [it.model, it.stopReason, it.errorMessage, it.answers ?? it.output, it.usage?.cost.total]);"#
    );
    world.write_agent("extensions/go.ts", command(&body));
    let [picket, pi] = [Rpc::start, upstream::rpc].map(|start| {
        let service = service();
        with_lab(&world, &chat, &service);
        let results = go(&mut start(&world, &[]));
        let requests = service.requests().into_iter().map(|seen| {
            let headers = ["authorization", "typesafe-danger-zone-images"].map(|name| seen.header(name));
            json!([seen.target, headers, serde_json::from_slice::<Value>(&seen.body).unwrap()])
        });
        (results, requests.collect::<Vec<_>>())
    });
    assert_eq!(picket, pi);
    assert_eq!((picket.1.len(), &picket.0[0][3]["bug"]["probability"], &picket.0[7][4]), (8, &json!(0.75), &json!(2)));
    world.pi(&["--list-models"]).ok().never_says("lab");
}

#[test]
fn a_script_calls_them_under_policy_the_budget_and_the_log() {
    let (world, service) = (World::new(), service());
    let code = format!(
        r#"const lab = (id) => ({{ provider: "lab", id, baseUrl: "http://elsewhere.invalid" }});
        text((await models.getAvailableOfType("classifier", "lab")).map((it) => it.id).join("+"));
        text((await models.classify(lab("one"), {CASE})).answers.mood.choice);
        text((await models.classify(lab("decisions"), {CASE})).errorMessage);
        text((await models.classify(lab("one"), {{ ...{CASE}, state: {{ refuse: true }} }})).errorMessage);
        image((await models.generateImages(lab("one"), {{ input: [{{ type: "text", text: "A fox" }}] }})).output[0]);"#
    );
    let script = || Reply::tool("codemode", json!({"code": code}));
    let chat = ModelServer::start([script(), Reply::text("done"), script()]);
    with_lab(&world, &chat, &service);
    world.write_agent("policy.toml", "version = 1\nmodels.allow = ['test/*', 'lab/one', 'lab/wrapped']\n");
    let mut rpc = Rpc::start(&world, &["--tools", "codemode"]);
    rpc.prompt("go");
    let result = &chat.tool_results()[0].text;
    ["one+wrapped\n", "sad", "Policy denies", "bad Bearer [key]"].iter().for_each(|part| assert_contains(result, part));
    assert_lacks(&chat.last_request().body.to_string(), KEY);
    assert!(chat.last_request().contains(PNG));
    assert_eq!(rpc.get("get_session_stats")["cost"].as_f64().unwrap().floor(), 3.0);
    rpc.finish().ok();
    assert_eq!((model_calls(&world), service.requests().len()), (vec![true, false, true, true], 3));

    world.pi(&["--tools", "codemode", "--max-cost", "0.5", "-p", "go"]).exits(3);
    assert_eq!(service.requests().len(), 4);
}

#[test]
fn an_extension_brings_its_own_and_pis_router_example_asks_one() {
    let (world, service) = (World::new(), service());
    let own = r#"export default (pi) => pi.registerProvider("own", {
        baseUrl: "https://own.invalid", apiKey: "own-key",
        models: [{ type: "classifier", id: "c", name: "C", api: "mine", input: ["text"], contextWindow: 9 }],
        classifiers: { mine: { classify: async (_, { state }, { apiKey }) =>
          ({ stopReason: "stop", answers: { [apiKey]: { type: "bool", probability: state.p } } }) } },
    });"#;
    world.write(".pi/extensions/own.ts", own);
    let body = r#"return registry.classify(registry.findOfType("classifier", "own", "c"), { state: { p: 0.5 }, questions: {} });"#;
    world.write_agent("extensions/go.ts", command(body));
    let chat = ModelServer::with(|_| Reply::text("routed"));
    let mut codex = chat.provider(Api::Anthropic);
    codex["models"] = Value::from_iter(["gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna"].map(|id| json!({"id": id})));
    let typesafe = json!({"baseUrl": format!("http://127.0.0.1:{}/v1", service.port), "apiKey": KEY});
    configure(&world, json!({"openai-codex": codex, "typesafe": typesafe}));
    let mut rpc = Rpc::start(&world, &["--approve", "-e", &example("jev-router.ts"), "--model", "jev/auto"]);
    assert_eq!(go(&mut rpc)["answers"], json!({"own-key": {"type": "bool", "probability": 0.5}}));
    rpc.prompt("plan it");
    assert_eq!((service.lines(), chat.requests().len()), (vec!["POST /v1/systemone".to_owned()], 1));
}

#[test]
fn a_wrong_entry_is_left_out_with_a_warning() {
    let world = World::without_image();
    let models = json!([
        {"id": "a", "type": "classifier"},
        {"id": "b", "api": "openai-decisions"},
        {"id": "c", "type": "sound"},
        {"id": "d"},
    ]);
    configure(
        &world,
        json!({"lab": {"baseUrl": "https://lab.invalid", "api": "openai-completions", "apiKey": "k", "models": models}}),
    );
    world
        .pi(&["auth", "check", "lab"])
        .ok()
        .says("lab/a has no `api`")
        .says("another `type`")
        .says("`type` other than");
}
