//! llama.cpp's router, against a stand-in.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::calls::{command, go};
use crate::support::keyring::Keyring;
use crate::support::rpc::Rpc;
use crate::support::servers::{Server, json_answer, status, text};
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_lacks};

const KEY: &str = "router-5d1e8a93c07b";

/// A router with `thinker` loaded and `spare` not, which loads nothing on demand. It is Hugging Face too.
fn router(key: Option<&'static str>) -> Server {
    let states = Mutex::new(BTreeMap::from([("thinker".to_owned(), "loaded"), ("spare".to_owned(), "unloaded")]));
    Server::http(move |seen| {
        let (mut states, body) = (states.lock(), serde_json::from_slice::<Value>(&seen.body).unwrap_or_default());
        let mut set = |state| json_answer(json!(states.insert(body["model"].as_str().unwrap().to_owned(), state)));
        match (seen.method.as_str(), seen.target.split('?').next().unwrap()) {
            (_, "/api/models") => json_answer(json!([{"id": "acme/tiny-GGUF", "downloads": 5}])),
            (_, "/api/models/acme/tiny-GGUF") => json_answer(json!({"siblings": [
                {"rfilename": "tiny-Q8_0.gguf", "size": 2}, {"rfilename": "mmproj-F16.gguf"}, {"rfilename": "tiny.Q4_K_M.gguf", "size": 1},
            ]})),
            _ if seen.header("authorization") != key.map(|key| format!("Bearer {key}")).unwrap_or_default() => {
                status(401, &[])
            }
            ("POST", "/models/load") => set("loaded"),
            ("POST", "/models/unload" | "/models") => set("unloaded"),
            (_, "/models") => {
                let entry =
                    |(id, state)| json!({"id": id, "status": {"value": state, "args": ["--ctx-size", "64000"]}});
                json_answer(json!({"data": states.iter().map(entry).collect::<Vec<_>>()}))
            }
            (_, "/props") => json_answer(
                json!({"models_autoload": false, "chat_template_caps": {"reasoning_effort_levels": ["low", "high"]}}),
            ),
            (_, "/v1/chat/completions") => {
                let content = format!("{} {}", body["model"], body["chat_template_kwargs"]["reasoning_effort"]);
                text(format!(
                    "data: {}\n\ndata: [DONE]\n\n",
                    json!({"choices": [{"delta": {"content": content}, "finish_reason": "stop"}]})
                ))
            }
            (_, "/apply-template") => json_answer(json!({"prompt": body["messages"][1]["content"]})),
            (_, "/completion") => json_answer(json!({"completion_probabilities": [{"top_logprobs": [
                {"token": "B", "logprob": 0.3_f64.ln()}, {"token": "The", "logprob": -2}, {"token": "A", "logprob": 0.1_f64.ln()},
            ]}]})),
            _ => status(404, &[]),
        }
    })
}

fn address(router: &Server) -> String {
    format!("http://127.0.0.1:{}", router.port)
}

#[test]
fn the_routers_loaded_models_answer_and_decide_with_no_key() {
    let (mut world, router) = (World::new(), router(None));
    world.set_env("LLAMA_BASE_URL", address(&router));
    world.pi(&["--model", "llama.cpp/thinker:high", "-p", "hi"]).ok().says(r#""thinker" "high""#);
    world.pi(&["--list-models"]).ok().says("thinker").says("64K").never_says("spare");

    let body = r#"const questions = { tone: { type: "choice", instructions: "Tone?", criteria: { calm: "", angry: "" } } };
        const result = await registry.classify(registry.findOfType("classifier", "llama.cpp", "thinker"), { state: {}, questions });
        return result.errorMessage ?? [result.answers.tone.choice, result.answers.tone.probabilities.angry.toFixed(2)];"#;
    let extension = world.write_agent("go.ts", command(body));
    assert_eq!(go(&mut Rpc::start(&world, &["-e", extension.to_str().unwrap()])), json!(["angry", "0.75"]));

    let broken = Server::http(|_| status(503, &[]));
    world.set_env("LLAMA_BASE_URL", address(&broken));
    world.pi(&["--list-models"]).ok().says("cannot be listed: 503").never_says("thinker");
}

#[test]
fn the_stored_sample_of_a_listing_stands_in_for_a_router_that_is_down() {
    let (mut world, broken) = (World::new(), Server::http(|_| status(503, &[])));
    world.set_env("LLAMA_BASE_URL", address(&broken));
    let sample = include_str!("../samples/llama.json");
    world.write_agent("picket/llama.json", sample.replace("http://127.0.0.1:8080", &address(&broken)));
    world.pi(&["--list-models"]).ok().says("cannot be listed: 503").says("thinker").says("64K");
}

#[test]
fn the_command_connects_loads_unloads_and_downloads() {
    for columns in [40, 120] {
        let (mut world, router) = (World::new(), router(Some(KEY)));
        let _keyring = Keyring::start(&mut world);
        world.set_env("HF_ENDPOINT", address(&router));
        let _usual = world.script([]);
        let mut terminal = Terminal::ready_at(columns, &world, &[]);
        terminal.submit("/llama").wait_for("router's address");
        terminal.submit(&address(&router)).wait_for("Its API key");
        terminal.submit(KEY).pick("spare").choose("Unload them first").wait_for("Loaded spare");
        terminal.submit("/model llama.cpp/spare").wait_until_gone("scripted");
        terminal.submit("hi").wait_for("\"spare\"");
        terminal.submit("/llama").pick("Download a model").wait_for("Words to search");
        terminal.submit("tiny").pick("acme/tiny").pick("Q8_0").wait_for("Downloaded acme/tiny-GGUF:Q8_0");
        terminal.submit("/llama").pick("spare").choose("Unload it").wait_for("Unloaded spare");
        assert_lacks(&terminal.raw(), KEY);
        terminal.quit();

        let requests = router.requests();
        assert!(
            requests
                .iter()
                .filter(|seen| seen.target.starts_with("/api"))
                .all(|seen| seen.header("authorization").is_empty())
        );
        assert_eq!(world.sh(&format!("grep -rl {KEY} ~/.pi || true")), "");
        let elsewhere = Server::http(|_| status(401, &[]));
        world.write_agent(
            "auth.json",
            world.read(world.agent.join("auth.json")).replace(&address(&router), &address(&elsewhere)),
        );
        world.pi(&["--list-models"]).ok().says("pi auth login llama.cpp");
        assert_eq!(elsewhere.requests()[0].header("authorization"), "");
    }
}
