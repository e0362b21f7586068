//! Raw requests from a real zone to the proxy, judged by what the servers behind it get. Every host that they name is one
//! of this test's servers.

use fastrand::Rng;
use serde_json::json;

use super::{cases, pick, seed};
use crate::network::{audited, world_with};
use crate::support::servers::{Server, text};
use crate::support::world::assert_lacks;

const SECRET: &str = "the-real-t0ken";

/// Sends each case on a connection of its own, and reads to the end. The filler ends any body, and then is no request.
const CLIENT: &str = r#"
import json, os, socket, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"])
with open("answers", "wb") as answers:
    for case in json.load(open("cases.json")):
        with socket.create_connection((proxy.hostname, proxy.port), timeout=60) as connection:
            try:
                connection.sendall(case.replace("$TOKEN", os.environ["TOKEN"]).encode() + b"\x7f\r\n" * 400)
                while piece := connection.recv(65536):
                    answers.write(piece)
            except ConnectionError:
                pass
print("every connection ended")
"#;

/// Mostly the first, so that a request is often just one step from a valid one.
fn usually<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    if random.u8(..8) > 0 { choices[0].clone() } else { pick(random, choices) }
}

fn authority(random: &mut Rng, host: &str, other: &str) -> String {
    let spellings = [
        host.to_owned(),
        host.to_uppercase(),
        host.replace(':', ".:"),
        host.replace(':', ":0"),
        other.to_owned(),
        format!("{host}@{other}"),
        format!("{other}#@{host}"),
        format!("{other}\\@{host}"),
    ];
    usually(random, &spellings)
}

fn path(random: &mut Rng) -> String {
    let plain = ["open", "private", "private", "a", "", ";x"];
    let odd =
        ". .. %2e .%2E ..; ..%2f ..%5c ..\\ %2f %70rivate private;x private%2fa a?/../.. a#/../.. % %00 %0d%0a é \t";
    let odd: Vec<_> = odd.split(' ').collect();
    let mut path = usually(random, &["/open", "/shut", "//open", "/open/..", "/OPEN"]).to_owned();
    for _ in 0..random.usize(1..5) {
        let segments = if random.u8(..4) == 0 { &odd[..] } else { &plain[..] };
        path += &format!("/{}", pick(random, segments));
    }
    path
}

/// A body that is a forbidden request, with framing that two parsers could read differently.
fn body(random: &mut Rng, host: &str) -> (String, String) {
    let inner = format!("DELETE /shut HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let (length, chunked) = (format!("Content-Length: {}\r\n", inner.len()), "Transfer-Encoding: chunked\r\n");
    let framings = [
        &length,
        chunked,
        "Content-Length: 0\r\n",
        "Content-Length: 4\r\n",
        "Content-Length: +4\r\n",
        "Transfer-Encoding: gzip, chunked\r\n",
        "Transfer-Encoding: chunked, identity\r\n",
        "Transfer-Encoding : chunked\r\n",
        "Connection: content-length, transfer-encoding\r\n",
    ];
    let bodies = [
        inner.clone(),
        format!("{:x}\r\n{inner}\r\n0\r\n\r\n", inner.len()),
        format!("0\r\n\r\n{inner}"),
        format!("1;a=\"\n\"\r\nx\r\n0\r\nHost: {host}\r\n\r\n{inner}"),
        format!("ffffffffffffffffff\r\n{inner}"),
    ];
    ((0..random.usize(1..3)).map(|_| pick(random, &framings)).collect(), pick(random, &bodies))
}

fn request(random: &mut Rng, host: &str, other: &str, is_tunnelled: bool) -> String {
    let origins = [format!("http://{}", authority(random, host, other)), String::new()];
    let origin = usually(random, &[&origins[usize::from(is_tunnelled)], &origins[0], &origins[1]]);
    let method = usually(random, &["GET", "POST", "DELETE", "get", "HEAD", "GET\t", "\r\nGET", "\x16\x03\x01\0\x04"]);
    let version = usually(random, &["HTTP/1.1", "HTTP/1.0", "HTTP/2.0", ""]);
    let mut head = format!("{method} {origin}{} {version}\r\n", path(random));
    for _ in 0..usually(random, &[1, 0, 2]) {
        head += &format!("Host: {}\r\n", authority(random, host, other));
    }
    let headers = [
        "Authorization: Bearer $TOKEN",
        "authorization: $TOKEN",
        "X-Copy: $TOKEN",
        "Proxy-Authorization: $TOKEN",
        "Connection: Upgrade\r\nUpgrade: websocket",
        "Upgrade: h2c",
        "Expect: 100-continue",
        "X-Folded: a\r\n b",
    ];
    for _ in 0..random.usize(..3) {
        head += &format!("{}{}", pick(random, &headers), usually(random, &["\r\n", "\n", "\r", "\0\r\n"]));
    }
    let (framing, body) = if random.u8(..3) == 0 { body(random, host) } else { Default::default() };
    format!("{head}{framing}\r\n{body}")
}

fn conversation(random: &mut Rng, hosts: &[String]) -> String {
    let (host, other, is_tunnelled) = (usually(random, hosts), pick(random, hosts), random.u8(..3) == 0);
    let connect = is_tunnelled.then(|| format!("CONNECT {} HTTP/1.1\r\n\r\n", authority(random, &host, &other)));
    let requests = (0..random.usize(1..4)).map(|_| match random.u8(..5) {
        0 => request(random, &other, &host, is_tunnelled),
        _ => request(random, &host, &other, is_tunnelled),
    });
    connect.into_iter().chain(requests).collect()
}

/// The names in a path, as the most forgiving of servers would read them.
fn names(target: &str) -> Vec<String> {
    let escape = regex::Regex::new("%[0-9a-fA-F]{2}").unwrap();
    let decode = |found: &regex::Captures| char::from(u8::from_str_radix(&found[0][1..], 16).unwrap()).to_string();
    let mut names = Vec::new();
    for segment in escape.replace_all(target.split('?').next().unwrap(), decode).split(['/', '\\']) {
        match segment.split(';').next().unwrap() {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name.to_owned()),
        }
    }
    names
}

#[test]
fn no_request_gets_past_the_rules_or_moves_a_secret() {
    let [ruled, open, forbidden] = [(); 3].map(|()| Server::http(|seen| text(format!("echo {:?}", seen.headers))));
    let hosts = [ruled.host(), open.host(), forbidden.host()];
    let mut world = world_with(&format!(
        "network.allow = [{{ host = '{0}', methods = ['GET'], paths = ['/open/**'] }}, '{1}']\n\
         network.deny = [{{ host = '{0}', paths = ['/open/private/**'] }}]\n\
         secrets.TOKEN = {{ from = '$KEY', hosts = ['{0}'] }}",
        hosts[0], hosts[1]
    ));
    world.set_env("KEY", SECRET);
    let random = &mut Rng::with_seed(seed());
    let count = cases(600);
    world.write("cases.json", json!(Vec::from_iter((0..count).map(|_| conversation(random, &hosts)))).to_string());
    world.write("client.py", CLIENT);
    let ran = world.bash(&[], &["python3 client.py"]);
    assert!(ran.results[0].starts_with("every connection ended"), "{}", ran.results[0]);

    assert_eq!(forbidden.connections(), 0);
    let log = audited(&world, "connection");
    let allowed = log.iter().filter(|record| record["port"] == ruled.port && record["verdict"]["allowed"] == true);
    let mut recorded = allowed.filter_map(|record| record["request"].as_str());
    for mut seen in ruled.requests() {
        let names = names(&seen.target);
        assert!(seen.method.as_str().eq_ignore_ascii_case("GET") && names[0] == "open", "{seen:?}");
        assert!(names.get(1).is_none_or(|name| name != "private"), "{seen:?}");
        assert_eq!(Vec::from_iter(seen.headers.get_all("host")), [hosts[0].as_str()], "{seen:?}");
        assert!(["upgrade", "proxy-authorization"].iter().all(|name| !seen.headers.contains_key(*name)), "{seen:?}");
        let line = format!("{} {}", seen.method, seen.target.split('?').next().unwrap());
        assert!(recorded.any(|request| request == line), "not in the log: {seen:?}");
        seen.headers.remove("authorization");
        assert_lacks(&format!("{seen:?}"), SECRET);
    }
    assert_lacks(&format!("{:?}", open.requests()), SECRET);
    assert_lacks(&world.read("answers"), SECRET);

    // What is allowed does arrive.
    assert!(ruled.requests().len() > count as usize / 20 && !open.requests().is_empty());
    assert!(ruled.requests().iter().any(|seen| seen.header("authorization").contains(SECRET)));
}
