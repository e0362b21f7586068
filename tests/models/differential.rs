//! The same conversations through Pi's library and through Picket, and each field in which the requests differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use picket_models::{Message, Model, Options, Request, ThinkingLevel};
use serde_json::{Value, json};

use super::{endpoint, message, providers, start};
use crate::support::model::{Api, KEY, ModelServer, Reply, Seen};
use crate::support::world::{World, run};
use crate::support::{installed, upstream};

/// Headers that name the client or the connection.
const INCIDENTAL: [&str; 13] = [
    "accept",
    "amz-sdk-",
    "anthropic-dangerous-",
    "connection",
    "content-length",
    "host",
    "http-referer",
    "sec-fetch-",
    "user-agent",
    "x-amz-user-agent",
    "x-goog-api-client",
    "x-openrouter-",
    "x-stainless-",
];

const FOLDED: &str = "Pi puts the effort and the first tools into the conversation; Picket has them at the top level";

/// A pattern for `API POINTER PI'S => PICKET'S`, in which a number in the pointer is `#`, and why that is meant.
const INTENDED: &[(&str, &str)] = &[
    (
        r#"anthropic-messages /path "/v1/messages\?beta=true" => "/v1/messages""#,
        "The SDK adds it; the header says which betas",
    ),
    (
        r#"anthropic-messages /body/tools/#/(name "__pi_|description "Reserved|input_schema/required \[\])"#,
        "Picket's own reserved tool",
    ),
    (r#"anthropic-messages /body/messages/# \{"role":"system","content":\[\],"output_config".* => null"#, FOLDED),
    (r#"anthropic-messages /body/output_config/effort "low" => "medium""#, FOLDED),
    (r#"anthropic-messages beta mid-conversation-output-config-\S+ => none"#, FOLDED),
    (
        r"anthropic-messages beta thinking-binding-controls-\S+ => none while off",
        "Nothing is bound when nothing is thought",
    ),
    (r"openai-responses item (additional_tools|configuration_update) => top level", FOLDED),
    (
        r#"google-(generative-ai|vertex) /body/systemInstruction/role "user" => null"#,
        "The SDK adds it; the API ignores it",
    ),
    (
        r#"mistral-conversations /body/messages/#/content/#/text "\S+ \S+ a.txt" => "Error: a.txt""#,
        "Picket's own wording",
    ),
];

/// Pi takes each model from its own catalogue, and so this checks Picket's copy too.
const SCRIPT: &str = r#"
    const [library, file] = process.argv.slice(1);
    const { streamSimple, getModel } = await import(library);
    const send = globalThis.fetch;
    globalThis.fetch = (url, init) => {
      if (new URL(url.url ?? url).hostname !== "127.0.0.1") throw new Error(`not the test's server: ${url}`);
      return send(url, init);
    };
    for (const { provider, id, baseUrl, messages, options } of JSON.parse(process.getBuiltinModule("fs").readFileSync(file))) {
      const answer = await streamSimple({ ...getModel(provider, id), baseUrl }, { messages }, options).result();
      if (!/noted|invalid request/.test(answer.errorMessage)) throw new Error(`${provider}/${id}: ${answer.errorMessage}`);
    }"#;

fn conversations(model: &Model) -> [Value; 2] {
    let schema = json!({"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]});
    let tools = json!([{"name": "bash", "description": "Runs a command.", "parameters": schema}]);
    let system = json!({"role": "system", "content": "Be brief.", "toolsAdded": tools, "timestamp": 1});
    let text = |text: &str| json!({"type": "text", "text": text});
    let image = model.sees_images().then(|| json!({"type": "image", "data": "aW1hZ2U=", "mimeType": "image/png"}));
    let user = |content: Value, at: u8| json!({"role": "user", "content": content, "timestamp": at});
    let api = Api::named(&model.api);
    let is_responses = matches!(api, Api::Responses | Api::Azure);
    let id = |id: &str| if is_responses { format!("{id}|fc_{id}") } else { id.to_owned() };
    let signature = match api {
        Api::Anthropic | Api::Bedrock => json!("YW50aHJvcGlj"),
        Api::Google | Api::Vertex => json!("Z29vZ2xl"),
        Api::Completions => json!("reasoning_content"),
        Api::Mistral => Value::Null,
        Api::Responses | Api::Azure => {
            json!(
                json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "b3BlbmFp"}).to_string()
            )
        }
    };
    let mut calls = ["callfirst", "callother"]
        .map(|it| json!({"type": "toolCall", "id": id(it), "name": "bash", "arguments": {"command": "ls"}}));
    if matches!(api, Api::Google | Api::Vertex) {
        calls[0]["thoughtSignature"] = signature.clone();
    }
    let said = |words: &str, id: &str| match is_responses {
        true => json!({"type": "text", "text": words, "textSignature": json!({"v": 1, "id": id}).to_string()}),
        false => text(words),
    };
    // The reported usage nearly fills the window, so that the limit of the answer depends on it.
    let usage = json!({"input": model.context_window / 10 * 7, "output": 10, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 0});
    let answer = |content: Value, stop: &str, at: u8| json!({"role": "assistant", "content": content, "api": model.api, "provider": model.provider, "model": model.id, "usage": usage, "stopReason": stop, "timestamp": at});
    let result = |call: &str, failed: bool| json!({"role": "toolResult", "toolCallId": id(call), "toolName": "bash", "content": [text("a.txt")], "isError": failed, "timestamp": 4});
    let thinking = json!({"type": "thinking", "thinking": "Hmm.", "thinkingSignature": signature});
    [
        json!([system, user(json!([text("hi")]), 2)]),
        json!([
            system,
            user(Value::from_iter([text("Look.")].into_iter().chain(image)), 2),
            answer(json!([thinking, said("Looking.", "msg_1"), calls[0], calls[1]]), "toolUse", 3),
            result("callfirst", false),
            result("callother", true),
            answer(json!([said("One file.", "msg_2")]), "stop", 5),
            user(json!([text("Go on.")]), 6),
        ]),
    ]
}

/// Of each provider, one model for each way in which its requests are built.
fn sample() -> Vec<Arc<Model>> {
    let mut kinds = BTreeMap::new();
    for provider in providers(json!({})) {
        for model in provider.default_model().into_iter().chain(provider.models()) {
            let family =
                model.id.split(['/', '.']).find(|part| part.len() > 6).filter(|_| model.provider == "amazon-bedrock");
            let kind = json!([
                model.provider,
                model.api,
                model.reasoning,
                model.compat,
                model.thinking_level_map.get(&ThinkingLevel::Off),
                family
            ]);
            kinds.entry(kind.to_string()).or_insert_with(|| model.clone());
        }
    }
    kinds.into_values().collect()
}

fn as_json(seen: &Seen) -> Value {
    let mut headers = seen.headers.clone();
    headers.retain(|name, _| !INCIDENTAL.iter().any(|start| name.starts_with(start)));
    headers.remove("anthropic-beta");
    json!({"path": seen.path, "headers": headers, "body": seen.body})
}

/// Reports what a comparison by position would garble: the list of betas, and items that shift all that follows them.
fn compare_requests(theirs: &Seen, ours: &Seen, found: &mut impl FnMut(String)) {
    let (api, mut expected) = (ours.api.name(), as_json(theirs));
    let betas = |seen: &Seen| {
        BTreeSet::from_iter(
            seen.headers.get("anthropic-beta").into_iter().flat_map(|it| it.split(',')).map(str::to_owned),
        )
    };
    let state = if ours.body["thinking"]["type"] == "disabled" { " while off" } else { "" };
    betas(theirs).difference(&betas(ours)).for_each(|beta| found(format!("{api} beta {beta} => none{state}")));
    betas(ours).difference(&betas(theirs)).for_each(|beta| found(format!("{api} beta none => {beta}")));
    if let Some(items) = theirs.body["input"].as_array() {
        let mut kept = Vec::new();
        for item in items {
            match item["type"].as_str() {
                Some("additional_tools") => expected["body"]["tools"] = item["tools"].clone(),
                Some("configuration_update") => {
                    expected["body"]["reasoning"]["effort"] = item["reasoning"]["effort"].clone()
                }
                _ => {
                    kept.push(item);
                    continue;
                }
            }
            found(format!("{api} item {} => top level", item["type"].as_str().unwrap()));
        }
        expected["body"]["input"] = json!(kept);
    }
    compare(&format!("{api} "), &expected, &as_json(ours), found);
}

fn compare(pointer: &str, theirs: &Value, ours: &Value, found: &mut impl FnMut(String)) {
    match (theirs, ours) {
        (Value::Object(a), Value::Object(b)) => {
            for name in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("{pointer}/{name}"), &theirs[name], &ours[name], found);
            }
        }
        (Value::Array(a), Value::Array(b)) => {
            (0..a.len().max(b.len())).for_each(|at| compare(&format!("{pointer}/#"), &theirs[at], &ours[at], found));
        }
        _ if theirs != ours => found(format!("{pointer} {theirs} => {ours}")),
        _ => {}
    }
}

#[tokio::test]
async fn requests_differ_from_pis_only_as_intended() {
    let mut world = World::without_image();
    world.set_env("AWS_BEDROCK_FORCE_HTTP1", "1");
    world.set_env("AWS_EC2_METADATA_DISABLED", "true");
    let [theirs, ours] = [(); 2].map(|()| ModelServer::with(|_| Reply::status(400, "noted")));
    let (mut cases, endpoint) = (Vec::new(), endpoint());
    for model in sample() {
        let api = Api::named(&model.api);
        for (messages, level) in conversations(&model).into_iter().zip([ThinkingLevel::Off, ThinkingLevel::Medium]) {
            // As both agents do before they ask.
            let thinking = model.clamp_thinking(level);
            let reasoning = Some(thinking).filter(|level| *level != ThinkingLevel::Off);
            let options = json!({"apiKey": KEY, "sessionId": "session-1", "reasoning": reasoning});
            cases.push(json!({"provider": model.provider, "id": model.id, "baseUrl": theirs.base_url(api), "messages": messages, "options": options}));
            let request = Request {
                model: Arc::new(Model { base_url: ours.base_url(api), ..Model::clone(&model) }),
                messages: messages.as_array().unwrap().iter().cloned().map(message).map(Arc::<Message>::new).collect(),
                options: Options { thinking, session_id: Some("session-1".into()), ..Options::default() },
                hooks: None,
                cancel: Default::default(),
            };
            let failure = start(request, endpoint.clone()).finish().await.failure.unwrap();
            assert!(failure.message.contains("noted"), "{}: {failure}", model.reference());
        }
    }
    let file = world.write("cases.json", json!(cases).to_string());
    let library = installed::upstream_pi().join("../pi-ai/dist/compat.js");
    run(upstream::node(&world).args(["--input-type=module", "-e", SCRIPT]).arg(library).arg(file)).ok();

    let (theirs, ours) = (theirs.requests(), ours.requests());
    assert_eq!((theirs.len(), ours.len()), (cases.len(), cases.len()));
    assert!(Api::ALL.iter().all(|api| ours.iter().any(|seen| seen.api == *api)));
    let patterns =
        Vec::from_iter(INTENDED.iter().map(|(pattern, _)| regex::Regex::new(&format!("^{pattern}")).unwrap()));
    let (mut unused, mut unmeant) = (BTreeSet::from_iter(patterns.iter().map(regex::Regex::as_str)), BTreeMap::new());
    for ((theirs, ours), case) in theirs.iter().zip(&ours).zip(&cases) {
        compare_requests(theirs, ours, &mut |difference| match patterns
            .iter()
            .find(|pattern| pattern.is_match(&difference))
        {
            Some(pattern) => drop(unused.remove(pattern.as_str())),
            None => drop(unmeant.entry(difference).or_insert(format!("{}/{}", case["provider"], case["id"]))),
        });
    }
    println!("{} requests to {} models were compared", cases.len(), cases.len() / 2);
    let unmeant = Vec::from_iter(unmeant.iter().map(|(difference, model)| format!("{difference}    in {model}")));
    assert!(unmeant.is_empty(), "these differences are not listed:\n{}", unmeant.join("\n"));
    assert!(unused.is_empty(), "these are listed, and no longer differ: {unused:#?}");
}
