use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::json;

use super::{audited, fetching_extension, world_with};
use crate::support::model::Reply;
use crate::support::servers::{Server, status, text};
use crate::support::world::{assert_contains, assert_lacks};

#[test]
fn only_allowed_hosts_are_reached_and_a_denial_tells_the_model_and_the_user() {
    let other = Server::https(|_| text("canary"));
    let elsewhere = format!("https://{}/", other.host());
    let redirect = elsewhere.clone();
    let allowed = Server::https(move |seen| match seen.target.as_str() {
        "/away" => status(302, &[("location", &redirect)]),
        _ => text("welcome"),
    });
    let (host, port) = (allowed.host(), allowed.port);
    let fetch = format!("curl -sS https://{host}/");

    let world = world_with("");
    assert_contains(&world.bash(&[], &[&fetch]).results[0], &format!("pi policy allow {host}"));
    assert_eq!(allowed.connections(), 0);

    world.pi(&["policy", "allow", &host]).ok();
    let ran = world.bash(
        &[],
        &[
            &format!("curl -sSv https://HOST.docker.internal.:{port}/ 2>&1"),
            &format!("curl -sS {elsewhere}"),
            &format!("curl -sSL https://{host}/away"),
            &format!("curl -sS --noproxy '*' https://127.0.0.1:{port}/"),
            "echo nothing more",
        ],
    );
    assert_contains(&ran.results[0], "welcome");
    assert_contains(&ran.results[0], "issuer: CN=Test CA");
    let denial = format!(
        "Policy denies {0}: it is not in network.allow, and network.unlisted = deny (built-in default). \
         To allow it, run on the host: pi policy allow {0}",
        other.host()
    );
    assert_contains(&ran.results[1], &denial);
    assert_contains(&ran.results[2], &denial);
    assert_contains(&ran.outcome.stderr, &denial);
    assert_contains(&ran.results[3], "Failed to connect");
    assert_lacks(&ran.results[4], "Policy");
    assert_eq!(other.connections(), 0);

    let log = audited(&world, "connection");
    let log: Vec<_> = log.iter().map(|record| json!([record["port"], record["verdict"]["allowed"]])).collect();
    let (yes, no) = (json!([port, true]), json!([other.port, false]));
    assert_eq!(log, [json!([port, false]), yes.clone(), no.clone(), yes, no]);
}

#[test]
fn the_tls_name_and_the_host_header_must_be_the_allowed_host() {
    let (tunnelled, read, plain) =
        (Server::https(|_| text("in")), Server::https(|_| text("in")), Server::http(|_| text("in")));
    let (a, b, c) = (tunnelled.host(), read.host(), plain.host());
    let world = world_with(&format!("network.allow = ['{a}', {{ host = '{b}', methods = ['GET'] }}, '{c}']"));
    let ran = world.bash(
        &[],
        &[
            &format!("curl -sS https://{a} https://{b} http://{c}; curl -sS --proxytunnel http://{c}"),
            &format!("curl -sSk --connect-to ::{a} https://web.corp.invalid/wrong"),
            &format!("curl -sSk --connect-to ::{b} https://web.corp.invalid/wrong"),
            &format!("curl -sS -H 'Host: web.corp.invalid' https://{b}/wrong"),
            &format!("curl -sS -H 'Host: web.corp.invalid' --request-target http://{c}/wrong http://{c}"),
            &format!("curl -sS -H 'Host: web.corp.invalid' --proxytunnel http://{c}/wrong"),
        ],
    );
    assert_eq!(ran.results[0].trim(), "inininin");
    ran.results[1..3].iter().for_each(|result| assert_contains(result, "its server name must be the allowed host"));
    ran.results[3..].iter().for_each(|result| assert_contains(result, "its Host must be the allowed host"));
    assert_eq!([tunnelled.lines(), read.lines(), plain.lines()].concat(), ["GET /"; 4]);
}

#[test]
fn method_and_path_rules_hold_for_each_request_of_a_connection() {
    let server = Server::https(|seen| text(format!("got {}\n", seen.target)));
    let host = server.host();
    let world = world_with(&format!(
        "network.allow = [{{ host = '{host}', methods = ['GET'], paths = ['/team/**'] }}]\n\
         network.deny = [{{ host = '{host}', paths = ['/team/admin/**'] }}]"
    ));
    let paths = "team/a?q=private,other,team/../other,team/%2e%2e/other,team/..%2fother,team/admin/x,x/../team/b%2Fc";
    let ran = world.bash(
        &[],
        &[
            &format!("curl -sSv --path-as-is 'https://{host}/{{{paths}}}' 2>&1"),
            &format!("curl -sS -d x https://{host}/team/a"),
        ],
    );
    assert_contains(&ran.results[0], "issuer: CN=Picket sandbox CA");
    assert_contains(&ran.results[0], "network.deny = ");
    assert_contains(&ran.results[1], &format!("Policy denies POST {host}/team/a: it is outside network.allow"));
    assert_eq!(server.lines(), ["GET /team/a?q=private", "GET /team/b%2Fc"]);

    let log = json!(audited(&world, "connection")).to_string();
    assert_contains(&log, "POST /team/a");
    assert_lacks(&log, "q=private");
}

#[test]
fn an_intercepted_server_is_still_verified() {
    let server = Server::https(|_| text("canary"));
    let mut world = world_with(&format!("network.allow = [{{ host = '{}', methods = ['GET'] }}]", server.host()));
    world.env.retain(|(name, _)| name != "NODE_EXTRA_CA_CERTS");
    let ran = world.bash(&[], &[&format!("curl -sSk https://{}/", server.host())]);
    assert_contains(&ran.results[0], "UnknownIssuer");
    assert_contains(&ran.outcome.stderr, "set NODE_EXTRA_CA_CERTS on the host");
    assert!(server.requests().is_empty());
}

#[test]
fn a_name_that_resolves_to_a_private_address_needs_that_address_in_its_rule() {
    let server = Server::https(|_| text("welcome"));
    let name = format!("app.localhost:{}", server.port);
    let world = world_with(&format!("network.allow = ['{name}']"));
    let fetch = format!("curl -sS --noproxy '' https://{name}/");
    assert_contains(&world.bash(&[], &[&fetch]).results[0], &format!("pi policy allow {name} --address 127.0.0.1/32"));
    assert_eq!(server.connections(), 0);

    world.pi(&["policy", "allow", &name, "--address", "127.0.0.1/32"]).ok();
    assert_contains(&world.bash(&[], &[&fetch]).results[0], "welcome");
}

#[test]
fn a_forward_leads_to_one_port_of_the_host_except_in_an_ephemeral_run() {
    // Like a database, it speaks first, and not HTTP.
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = service.local_addr().unwrap().port();
    let served = thread::spawn(move || {
        let (mut socket, mut got) = (service.accept().unwrap().0, String::new());
        socket.write_all(b"hello ").unwrap();
        socket.read_to_string(&mut got).unwrap();
        socket.write_all(got.to_uppercase().as_bytes()).unwrap();
    });
    let neighbour = Server::http(|_| text("canary"));
    let world = world_with(&format!("network.forward = [{port}]"));
    let talk = format!(
        "python3 -c \"import socket; s = socket.create_connection(('localhost', {port})); first = s.recv(6); \
         s.sendall(b'zone'); s.shutdown(socket.SHUT_WR); print(first + s.makefile('rb').read())\""
    );
    assert_contains(&world.bash(&["--ephemeral"], &[&talk]).results[0], "Traceback");

    let ran = world.bash(&[], &[&talk, &format!("curl -sS http://localhost:{}/", neighbour.port)]);
    assert_contains(&ran.results[0], "hello ZONE");
    assert_contains(&ran.results[1], "Failed to connect");
    assert_eq!(neighbour.connections(), 0);
    served.join().unwrap();
}

#[test]
fn the_hosts_own_proxy_and_its_exceptions_are_honoured() {
    let (remote, near) = (Server::https(|_| text("remote ")), Server::https(|_| text("near ")));
    let proxy = Server::proxy_to(&remote);
    let near_name = format!("app.localhost:{}", near.port);
    let mut world = world_with(&format!(
        "network.allow = ['web.corp.invalid', {{ host = 'read.corp.invalid', methods = ['GET'] }}, \
         {{ host = '{near_name}', addresses = ['127.0.0.1'] }}, 'inner.localhost']\n\
         secrets.TOKEN = {{ from = '!echo s3cr3t', hosts = ['read.corp.invalid'] }}"
    ));
    for name in ["HTTPS_PROXY", "HTTP_PROXY"] {
        world.set_env(name, format!("http://ada:hunter2@127.0.0.1:{}", proxy.port));
    }
    // The scripted model is on loopback too.
    world.set_env("NO_PROXY", "app.localhost,127.0.0.1");
    let ran = world.bash(
        &[],
        &[
            &format!(
                "curl -sS --noproxy '' https://{{web,read}}.corp.invalid https://{near_name} http://web.corp.invalid/a"
            ),
            "curl -sS https://other.corp.invalid; curl -sS --noproxy '' https://inner.localhost; env",
            "curl -sS -H \"Authorization: $TOKEN\" http://read.corp.invalid",
        ],
    );
    assert_eq!(ran.results[0].trim(), "remote remote near from the proxy");
    assert_contains(&ran.results[1], "Policy denies other.corp.invalid:443");
    assert_contains(&ran.results[1], "Policy denies inner.localhost:443 at the loopback address");
    assert_lacks(&ran.results[1], "hunter2");
    assert_contains(&ran.results[2], "a secret leaves the host by HTTPS only");
    assert_eq!(
        proxy.lines(),
        ["CONNECT web.corp.invalid:443", "CONNECT read.corp.invalid:443", "GET http://web.corp.invalid/a"]
    );
    assert!(proxy.requests().iter().all(|seen| seen.header("proxy-authorization") == "Basic YWRhOmh1bnRlcjI="));
    assert!(remote.requests().iter().all(|seen| seen.header("proxy-authorization").is_empty()));
}

#[test]
fn a_restricted_project_has_no_network_and_its_requests_need_a_stored_grant() {
    let (granted, requested) = (Server::https(|_| text("granted")), Server::https(|_| text("requested")));
    let world = world_with(&format!("network.allow = ['{}']", granted.host()));
    world.write(".pi/policy.toml", format!("network.allow = ['{}']", requested.host()));
    world.write(".pi/extensions/fetch.ts", fetching_extension("fetch"));
    let fetches = |args: &[&str]| {
        let call = |server: &Server| Reply::tool("fetch", json!({ "url": format!("https://{}/", server.host()) }));
        world.calls(args, [call(&granted), call(&requested)])
    };
    let restricted = fetches(&["--restricted"]);
    assert_contains(&restricted.results[0], "a restricted project's extensions have no network");
    assert_contains(&restricted.outcome.stderr, "pi trust allow");
    assert_eq!(granted.connections(), 0);

    assert_eq!(fetches(&["--approve"]).results[0], "granted");
    assert_eq!(requested.connections(), 0);

    world.pi(&["trust", "allow"]).ok();
    assert_eq!(fetches(&[]).results, ["granted", "requested"]);
}
