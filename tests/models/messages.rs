use picket_models::{Message, Prices, SystemMessage, Usage};
use serde_json::json;

use super::message;
use crate::support::world::assert_contains;

#[test]
fn unknown_roles_blocks_and_fields_are_written_back() {
    let usage = json!({
        "input": 1, "output": 2, "cacheRead": 3, "cacheWrite": 4, "cacheWrite1h": 1, "totalTokens": 10, "new": 1,
        "cost": {"input": 0, "output": 0.5, "cacheRead": 0, "cacheWrite": 0, "total": 0.5},
    });
    for original in [
        json!({"role": "hologram", "depth": [3]}),
        json!({"role": "user", "content": "plain", "timestamp": 1, "mood": "calm"}),
        json!({"role": "system", "content": "", "sections": {"a": "x", "b": null}, "timestamp": 1}),
        json!({"role": "custom", "customType": "t", "content": [], "display": false, "details": null, "timestamp": 1}),
        json!({
            "role": "assistant", "api": "a", "provider": "p", "model": "m", "usage": usage, "stopReason": "toolUse",
            "timestamp": 1, "diagnostics": [{}],
            "content": [{"type": "audio", "x": 1}, {"type": "toolCall", "id": "1", "name": "n", "arguments": {}, "namespace": "s"}],
        }),
    ] {
        assert_eq!(json!(message(original.clone())), original);
    }
    let error = serde_json::from_value::<Message>(json!({"role": "user", "content": [{"type": "image"}]})).unwrap_err();
    assert_contains(&error.to_string(), "missing field `data`");
}

#[test]
fn an_extensions_estimated_counts_and_times_lose_their_fractions() {
    let usage = json!({"input": 12.25, "output": 3.0, "reasoning": 1.5, "cacheWrite1h": null});
    let read = message(json!({"role": "assistant", "usage": usage, "timestamp": 1000.5, "durationMs": 7.9}));
    let answer = read.as_assistant().unwrap();
    assert_eq!(answer.usage, Usage { input: 12, output: 3, reasoning: Some(1), ..Usage::default() });
    assert_eq!((answer.timestamp, answer.duration_ms), (1000, Some(7)));
}

#[test]
fn later_system_messages_change_the_prompt_and_the_tools() {
    let tool = |name| json!({"name": name, "description": "", "parameters": {}});
    let messages = [
        json!({"role": "system", "content": "Base.", "sections": {"a": "A", "b": "B"}, "toolsAdded": [tool("x"), tool("y")]}),
        json!({"role": "user", "content": "hi"}),
        json!({"role": "system", "content": "More.", "sections": {"a": null, "b": "B2"}, "toolsRemoved": [{"name": "x"}]}),
    ];
    let current = SystemMessage::current(&messages.map(message)).unwrap();
    assert_eq!(current.text(), "Base.\n\nMore.\n\nB2");
    assert_eq!(json!(current.tools_added), json!([tool("y")]));
}

#[test]
fn cost_follows_the_tier_and_doubles_for_an_hours_cache() {
    let tier = json!({"inputTokensAbove": 2_000_000, "input": 10, "output": 20, "cacheRead": 1, "cacheWrite": 12});
    let prices = json!({"input": 1, "output": 2, "cacheRead": 0.5, "cacheWrite": 1.25, "tiers": [tier]});
    let prices: Prices = serde_json::from_value(prices).unwrap();
    let million = 1_000_000;
    let small = Usage { input: million, output: million, cache_read: million, ..Usage::default() };
    assert_eq!(small.clone().priced(&prices).cost.total, 3.5);
    let large = Usage { cache_write: 2 * million, cache_write_1h: Some(million), ..small }.priced(&prices);
    assert!((large.cost.total - (10.0 + 20.0 + 1.0 + 12.0 + 20.0)).abs() < 1e-9, "{large:?}");
    assert_eq!(large.total_tokens, 5 * million);
}
