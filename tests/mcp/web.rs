//! HTTP servers, which the host reaches under policy.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Url;

use super::configure;
use crate::network::world_with;
use crate::support::keyring::Keyring;
use crate::support::model::Reply;
use crate::support::servers::{Answer, Seen, Server, json_answer, status, text};
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_contains, assert_lacks};

/// A server with the tool `hello`. It answers a call as a stream of events.
fn serve(seen: &Seen) -> Answer {
    let request: Value = serde_json::from_slice(&seen.body).unwrap_or_default();
    let result = match request["method"].as_str() {
        None => return status(405, &[]),
        Some("initialize") => json!({
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "web", "version": "1" },
        }),
        Some("tools/list") => json!({ "tools": [{ "name": "hello", "inputSchema": { "type": "object" } }] }),
        Some("tools/call") => {
            json!({ "content": [{ "type": "text", "text": format!("hello, {}", seen.header("authorization")) }] })
        }
        Some(_) => return status(202, &[]),
    };
    let message = json!({ "jsonrpc": "2.0", "id": request["id"], "result": result });
    match request["method"] == "tools/call" {
        true => status(200, &[("content-type", "text/event-stream")])
            .map(|_| text(format!("data: {message}\n\n")).into_body()),
        false => json_answer(message),
    }
}

fn hello() -> Reply {
    Reply::tool("mcp__web__hello", json!({}))
}

#[test]
fn a_server_is_under_network_policy_and_its_headers_stay_on_the_host() {
    let server = Server::https(|seen| {
        if seen.header("authorization") == "Bearer CANARY-4f9a7c21d8b3" { serve(seen) } else { status(401, &[]) }
    });
    let (mut world, url) = (world_with(""), format!("https://localhost:{}/in-the-path-0123456789/mcp", server.port));
    world.set_env("WEB_TOKEN", "CANARY-4f9a7c21d8b3");
    configure(&world, &json!({ "web": { "url": url, "headers": { "Authorization": "Bearer ${WEB_TOKEN}" } } }));
    world.pi(&["mcp", "list"]).fails("--zone mcp-web");
    assert_eq!(server.connections(), 0);

    world
        .pi(&["mcp", "add", "web", "--url", &url, "--bearer-token-env-var", "WEB_TOKEN", "--exposure", "direct"])
        .ok()
        .says("Allowed");
    let ran = world.calls(&[], [hello(), Reply::bash(&format!("env; curl -s https://{}/mcp", server.host()))]);
    assert_eq!(ran.results[0], "hello, Bearer [credential]");
    assert_contains(&ran.results[1], "Policy denies");
    assert_lacks(&ran.results[1], "CANARY");
    world.pi(&["audit", "--json"]).ok().says("/…/mcp").never_says("0123456789");
    assert_eq!(world.sh("grep -rl CANARY ~ || true"), "");
}

#[test]
fn a_redirect_takes_no_header_elsewhere() {
    let elsewhere = Server::http(serve);
    let target = format!("http://localhost:{}/mcp", elsewhere.port);
    let server = Server::http(move |_| status(307, &[("location", &target)]));
    let world = world_with(&format!("network.allow = ['{}', '{}']", server.host(), elsewhere.host()));
    configure(
        &world,
        &json!({ "web": { "url": format!("http://localhost:{}/mcp", server.port), "headers": { "X-Key": "k" } } }),
    );
    world.pi(&["mcp", "list"]).fails("307");
    assert_eq!(elsewhere.connections(), 0);
}

/// A server that is its own authority, and takes only the newest token that it has given out.
fn with_login(newest: Arc<Mutex<u32>>) -> Server {
    Server::http(move |seen| {
        let (base, mut newest) = (format!("http://{}", seen.header("host")), newest.lock());
        let body = String::from_utf8_lossy(&seen.body);
        match seen.target.as_str() {
            "/resource" => json_answer(json!({ "resource": format!("{base}/mcp"), "authorization_servers": [base] })),
            "/.well-known/oauth-authorization-server" => json_answer(json!({
                "issuer": base,
                "authorization_endpoint": format!("{base}/authorize"),
                "token_endpoint": format!("{base}/token"),
                "registration_endpoint": format!("{base}/register"),
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
                "client_id_metadata_document_supported": true,
            })),
            "/register" => json_answer(
                json!({ "client_id": "client", "client_secret": "CANARY", "redirect_uris": body.parse::<Value>().unwrap()["redirect_uris"] }),
            ),
            // The registered client must give its secret: `client:CANARY`.
            "/token"
                if seen.header("authorization") != "Basic Y2xpZW50OkNBTkFSWQ=="
                    && !body.contains("client_secret=CANARY") =>
            {
                status(401, &[])
            }
            "/token"
                if (body.contains("code=granted") && body.contains("code_verifier="))
                    || body.contains("refresh_token=CANARY") =>
            {
                *newest += 1;
                json_answer(
                    json!({ "access_token": format!("CANARY-4f9a7c21d8b3-{newest}"), "refresh_token": "CANARY", "token_type": "Bearer", "expires_in": 3600 }),
                )
            }
            "/mcp" if seen.header("authorization") == format!("Bearer CANARY-4f9a7c21d8b3-{newest}") => serve(seen),
            "/mcp" => status(401, &[("www-authenticate", &format!("Bearer resource_metadata=\"{base}/resource\""))]),
            _ => status(404, &[]),
        }
    })
}

#[test]
fn a_sign_in_stays_in_the_keyring_and_is_refreshed() {
    let (mut world, newest) = (World::new(), Arc::new(Mutex::new(0)));
    let (keyring, server) = (Keyring::start(&mut world), with_login(newest.clone()));
    world
        .pi(&["mcp", "add", "web", "--url", &format!("http://localhost:{}/mcp", server.port), "--exposure", "direct"])
        .ok();
    world.pi(&["mcp", "list"]).fails("pi mcp login web");

    let mut terminal = Terminal::start(&world, &["mcp", "login", "web"]);
    terminal.wait_for("paste the address");
    let page =
        Url::parse(terminal.raw().split_whitespace().find(|word| word.contains("/authorize?")).unwrap()).unwrap();
    let field = |name: &str| page.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned();
    world.sh(&format!("curl -s --noproxy '*' '{}?code=granted&state={}'", field("redirect_uri"), field("state")));
    assert_eq!(terminal.ends(), 0, "{}", terminal.text());
    assert_eq!(keyring.items(&world), 1);

    for _ in 0..2 {
        *newest.lock() += 1;
        assert_eq!(world.calls(&[], [hello()]).results, ["hello, Bearer [credential]"]);
    }
    assert_eq!(world.sh("grep -rl CANARY ~ || true"), "");

    world.write(".pi/mcp.json", world.read(world.agent.join("mcp.json")));
    world.write(".pi/policy.toml", format!("network.allow = ['{}']", server.host()));
    world.pi(&["trust", "allow"]).ok();
    world.pi(&["mcp", "list"]).fails("needs sign-in");
    world.sh("rm -r .pi");
    world.pi(&["mcp", "logout", "web"]).ok().says("Signed out");
    assert_eq!(keyring.items(&world), 0);
}

#[test]
fn a_client_id_metadata_document_must_be_the_users_own() {
    let mut world = World::new();
    let (_keyring, server) = (Keyring::start(&mut world), with_login(Arc::default()));
    let url = format!("http://localhost:{}/mcp", server.port);
    let add = ["mcp", "add", "web", "--url", &url, "--oauth-client-registration", "cimd"];
    world.pi(&add).ok();
    world.pi(&["mcp", "login", "web"]).fails("does not pose as another product");

    world.pi(&[&add[..], &["--oauth-client-metadata-url", "https://corp.invalid/pi.json"]].concat()).ok();
    let terminal = Terminal::start(&world, &["mcp", "login", "web"]);
    terminal.wait_for("paste the address");
    assert_contains(&terminal.raw(), "client_id=https%3A%2F%2Fcorp.invalid%2Fpi.json");
    assert!(!server.lines().contains(&"POST /register".to_owned()));
}

#[test]
fn a_providers_key_goes_only_to_a_server_at_its_own_origin() {
    let (own, other) = (Server::http(serve), Server::http(serve));
    let world = world_with(&format!("network.allow = ['{}', '{}']", own.host(), other.host()));
    let key = "CANARY-4f9a7c21d8b3";
    let base_url = format!("http://localhost:{}/v1", own.port);
    let corp = json!({ "baseUrl": base_url, "api": "openai-completions", "apiKey": key, "models": [{ "id": "m" }] });
    world.write_agent("models.json", json!({ "providers": { "corp": corp } }).to_string());
    let at = |server: &Server| json!({ "web": { "url": format!("http://localhost:{}/mcp", server.port), "auth": { "provider": "corp" } } });

    configure(&world, &at(&other));
    world.pi(&["mcp", "list"]).fails("so it is not sent to").never_says(key);
    configure(&world, &json!({}));
    world.write(".pi/mcp.json", json!({ "mcpServers": at(&own) }).to_string());
    world.pi(&["mcp", "list", "--approve"]).fails("its `auth` gets no key");
    assert_eq!((own.connections(), other.connections()), (0, 0));

    world.sh("rm -r .pi");
    configure(&world, &at(&own));
    world.pi(&["mcp", "list"]).ok().says("hello");
    assert!(own.requests().iter().all(|seen| seen.header("authorization") == format!("Bearer {key}")));
}
