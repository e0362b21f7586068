//! Providers that refuse, stall, drop or send rubbish.

use std::sync::Arc;
use std::time::Duration;

use picket_models::{Failure, FailureKind, Message, StopReason, StreamEvent};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::{answer, endpoint, model, model_with, request, start};
use crate::support::model::{Api, KEY, ModelServer, Reply};
use crate::support::world::{assert_contains, assert_lacks};

#[tokio::test]
async fn each_fault_has_its_kind_and_keeps_what_had_arrived() {
    use FailureKind::*;
    let partial = || Reply::text("so far");
    let cases = [
        (partial().then_drop(), Transient, "broke off", "so far"),
        (partial().then_end(), Transient, "broke off", "so far"),
        (partial().then_error("Overloaded"), Transient, "Overloaded", "so far"),
        (partial().then_rubbish(), Transient, "<html>", "so far"),
        (Reply::raw("<html>Sign in to the Wi-Fi</html>"), Transient, "Sign in to the Wi-Fi", ""),
        (Reply::raw(b"data: \xff\xfe\n\n".to_vec()), Transient, "is not", ""),
        (Reply::raw(r#"{"error": "no such model"}"#), Fatal, "no such model", ""),
        (Reply::raw(""), Transient, "broke off", ""),
        (Reply::status(429, "too many tokens a minute"), Transient, "429", ""),
        (Reply::status(429, "insufficient_quota"), Fatal, "insufficient_quota", ""),
        (Reply::status(529, "Overloaded"), Transient, "529", ""),
        (Reply::status(500, ""), Transient, "500", ""),
        (Reply::status(400, "bad field"), Fatal, "bad field", ""),
        (Reply::status(401, &format!("{KEY} is wrong")), Auth, "pi auth login test", ""),
        (Reply::status(413, "too large"), Overflow, "413", ""),
        (Reply::overflow(), Overflow, "400", ""),
    ];
    for api in Api::ALL {
        let server = ModelServer::start(cases.iter().map(|case| case.0.clone()));
        for (_, kind, says, kept) in &cases {
            let outcome = answer(request(&model(&server, api), [Message::user("hi")])).await;
            let (message, failure) = (outcome.message, outcome.failure.unwrap());
            assert_eq!(
                (failure.kind, message.stop_reason, &*message.text()),
                (*kind, StopReason::Error, *kept),
                "{api:?} {failure}"
            );
            assert_eq!(message.overflowed(200_000), *kind == Overflow, "{api:?} {failure}");
            assert_contains(&message.error_message.unwrap(), says);
            assert_lacks(&format!("{failure:?}"), KEY);
        }
    }
}

#[tokio::test]
async fn retry_after_is_read_in_each_form() {
    let cases = [
        ("retry-after", "7", Some(7000)),
        ("retry-after-ms", "250", Some(250)),
        ("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT", Some(0)),
        ("retry-after", "-1e999", None),
    ];
    let server = ModelServer::start(cases.map(|(name, value, _)| Reply::status(429, "slow down").header(name, value)));
    for (_, _, wait) in cases {
        let failure = answer(request(&model(&server, Api::Anthropic), [Message::user("hi")])).await.failure.unwrap();
        assert_eq!(failure.retry_after, wait.map(Duration::from_millis));
    }
}

#[tokio::test]
async fn a_stalled_stream_times_out_or_is_aborted() {
    for api in Api::ALL {
        let server = ModelServer::with(|_| Reply::text("so far").then_stall());
        let mut impatient = request(&model(&server, api), [Message::user("hi")]);
        impatient.options.idle_timeout = Some(Duration::from_millis(100));
        let failure = answer(impatient).await.failure.unwrap();
        assert!(failure.is_retryable());
        assert_contains(&failure.message, "sent nothing for");

        let mut patient = request(&model(&server, api), [Message::user("hi")]);
        patient.options.idle_timeout = Some(Duration::ZERO);
        let (cancel, mut completion) = (patient.cancel.clone(), start(patient, endpoint()));
        while !matches!(completion.next().await.unwrap(), StreamEvent::TextDelta { .. }) {}
        cancel.cancel();
        let message = completion.finish().await.message;
        assert_eq!((message.stop_reason, &*message.text()), (StopReason::Aborted, "so far"));
    }
}

#[tokio::test]
async fn cut_off_arguments_are_marked_and_can_be_sent_back() {
    for api in [Api::Anthropic, Api::Completions, Api::Responses, Api::Bedrock, Api::Mistral] {
        let server = ModelServer::start([
            Reply::tool_raw("bash", r#"{"command": "rm -rf /tmp/bu"#).cut_off(),
            Reply::text("ok"),
        ]);
        let message = answer(request(&model(&server, api), [Message::user("hi")])).await.message;
        let call = message.tool_calls().next().unwrap();
        assert_eq!((message.stop_reason, &call.arguments), (StopReason::Length, &json!({})), "{api:?}");
        assert_contains(call.arguments_error.as_ref().unwrap(), "cut off");
        assert_eq!(answer(request(&model(&server, api), [Message::user("hi"), message.into()])).await.failure, None);
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = ModelServer::with(|_| Reply::text("got the key"));
    let location = format!("{}/v1/messages", elsewhere.base_url(Api::Anthropic));
    let server =
        ModelServer::start([301, 307].map(|status| Reply::status(status, "moved").header("location", &location)));
    for _ in 0..2 {
        let failure = answer(request(&model(&server, Api::Anthropic), [Message::user("hi")])).await.failure.unwrap();
        assert_contains(&failure.message, "follows no redirect");
    }
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn a_body_cannot_name_a_model_that_is_not_allowed() {
    let server = ModelServer::with(|_| Reply::text("ok"));
    let mut endpoint = endpoint();
    endpoint.check =
        Arc::new(|id| if id.starts_with("scripted") { Ok(()) } else { Err(Failure::fatal("not allowed")) });
    for (fields, allowed) in [
        (json!({"model": "scripted-2"}), true),
        (json!({"model": "other"}), false),
        (json!({"Model": "other"}), false),
        (json!({"models": ["scripted", "other"]}), false),
        (json!({"fallbacks": [{"model": "other"}]}), false),
    ] {
        let model = model_with(&server, Api::Completions, json!({"samplingParams": fields}));
        let outcome = start(request(&model, [Message::user("hi")]), endpoint.clone()).finish().await;
        assert_eq!(outcome.failure.is_none(), allowed, "{fields}");
    }
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn a_key_with_a_line_break_is_refused_without_being_shown() {
    let server = ModelServer::with(|_| Reply::text("ok"));
    let mut endpoint = endpoint();
    endpoint.credentials.key = Some("sk-first\r\nx-injected: 1".into());
    let outcome = start(request(&model(&server, Api::Anthropic), [Message::user("hi")]), endpoint).finish().await;
    let failure = outcome.failure.unwrap().message;
    assert_contains(&failure, "line break");
    assert_lacks(&failure, "sk-first");
    assert_eq!(server.connections(), 0);
}

#[test]
fn events_of_any_shape_end_in_a_stop_reason() {
    let words = |words: &'static str| prop::sample::select(words.split_whitespace().collect::<Vec<_>>());
    let names = words(
        "type index delta content_block text usage choices tool_calls function arguments name id item response \
         output_index candidates content parts functionCall stop_reason finish_reason finishReason reasoning_details \
         contentBlockDelta contentBlockStart messageStop stopReason toolUse reasoningContent message thinking",
    );
    let kinds = words(
        "content_block_start content_block_delta content_block_stop message_delta text tool_use text_delta stop STOP \
         response.output_item.added response.output_item.done response.completed function_call reasoning message",
    );
    let leaf = prop_oneof![
        kinds.prop_map(Value::from),
        prop::sample::select(vec![json!(0), json!(-1), json!(u64::MAX), Value::Null])
    ];
    let event = leaf.prop_recursive(5, 40, 6, move |inner| {
        let object = prop::collection::vec((names.clone(), inner.clone()), 1..8).prop_map(Value::from_iter);
        prop_oneof![3 => object, 1 => prop::collection::vec(inner, 0..3).prop_map(Value::from)]
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let server = ModelServer::with(|seen| Reply::raw(seen.last_user_text()));
    let mut runner = TestRunner::deterministic();
    let verdict =
        runner.run(&(prop::sample::select(&Api::ALL[..]), prop::collection::vec(event, 1..12)), |(api, events)| {
            let stream: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
            let outcome = runtime.block_on(answer(request(&model(&server, api), [Message::user(stream)])));
            prop_assert_ne!(outcome.message.stop_reason, StopReason::Pending);
            prop_assert_eq!(outcome.failure.is_some(), outcome.message.failed());
            Ok(())
        });
    verdict.unwrap();
}

#[test]
fn a_runaway_answer_is_not_kept_and_a_short_one_that_broke_off_is() {
    for (times, is_kept) in [(1, true), (1 << 20, false)] {
        let world = crate::support::world::World::new();
        world.write_agent("settings.json", r#"{"retry": {"enabled": false}}"#);
        let _model = world.script([Reply::text("again ".repeat(times)).in_deltas(1 << 16).then_end()]);
        world.pi(&["-p", "go"]).exits(1);
        assert_eq!(world.read(&world.sessions()[0]).contains("again "), is_kept);
    }
}
