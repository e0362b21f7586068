//! The exported page, in a real browser.

use std::path::Path;

use serde_json::json;

use super::{WIDTHS, flag, idle};
use crate::support::model::Reply;
use crate::support::servers::{Server, text};
use crate::support::terminal::Terminal;
use crate::support::world::{World, assert_contains, assert_lacks, run};

/// The document as Chromium has it once it has loaded. No name resolves in it, so it reaches loopback alone.
fn in_browser(world: &World, page: &Path) -> String {
    let mut browser = world.program("chromium");
    browser.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--dump-dom"]);
    browser.args(["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]);
    browser.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    browser.arg(format!("--user-data-dir={}/browser", world.root.display()));
    browser.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    run(browser.arg(format!("file://{}", page.display()))).ok().stdout
}

#[test]
fn the_page_has_the_whole_session_and_its_text_stays_text() {
    WIDTHS.into_iter().for_each(export_at);
}

fn export_at(columns: u16) {
    let world = World::new();
    let beacon = Server::http(|_| text(""));
    let url = format!("http://127.0.0.1:{}/seen", beacon.port);
    let hostile = format!("</pre></title><script>document.title='ran'</script><img src={url} onerror=alert(1)>");
    world.write_agent("policy.toml", "version = 1\n[network]\nunlisted = 'deny'\nallow = ['other.invalid']\n");
    world.write("a.js", "const old = 1;\n");
    world.write("flag.png", flag());
    world.write("hostile.txt", &hostile);
    world.init_repository();
    let _model = world.script([
        Reply::tool("edit", json!({"path": "a.js", "edits": [{"oldText": "old", "newText": "fresh"}]})),
        Reply::tool("read", json!({"path": "flag.png"})),
        Reply::bash("cat hostile.txt; curl -s http://denied.invalid/; touch '<b>.txt'"),
        Reply::text(format!(
            "**Done** {hostile}\n\n{hostile}\n\n![x]({url}) [y](javascript:alert(1)) <{url}>\n\n```js\"><i>\n1\n```\n```js\nreturn '<u>';\n```"
        )),
        Reply::text("the branch that is left"),
        Reply::text("the branch that is kept"),
    ]);
    let mut terminal = Terminal::ready_at(columns, &world, &["--name", &hostile, &hostile]);
    idle(&terminal, "return '<u>'");
    idle(terminal.submit("zebra"), "that is left");
    terminal.submit("/tree").pick("you: zebra").choose("Just go there").wait_until_gone("that is left");
    terminal.wait_for("\n zebra");
    idle(terminal.submit(" again"), "that is kept");
    terminal.submit("/export page.html").wait_for("Exported to");

    // The session is open, and its file stays as it is.
    let (file, page) = (world.sessions().remove(0), world.project.join("page.html"));
    let stored = world.read(&file);
    world.pi(&["--export", file.to_str().unwrap(), "../same.html"]).ok().says("same.html");
    assert_eq!((world.read("../same.html"), world.read(&file)), (world.read(&page), stored.clone()));
    world.pi(&["--export", file.to_str().unwrap(), file.to_str().unwrap()]).fails("a name for a session");
    world.pi(&["--export", "hostile.txt/x.jsonl"]).fails("no session matches");

    let cut_short = &stored[..stored.find("\"toolResult\"").unwrap()];
    world.write("cut.jsonl", &cut_short[..=cut_short.rfind('\n').unwrap()]);
    world.pi(&["--export", "cut.jsonl", "cut.html"]).ok();
    assert_contains(&world.read("cut.html"), "edit a.js</pre><p class=\"dim\">It has no result");

    let document = in_browser(&world, &page);
    for part in ["<script", "<img src=\"http", "<b>", "<i>", "<u>", "javascript:", "<title>ran"] {
        assert_lacks(&document, part);
    }
    assert_eq!((document.matches("<img").count(), beacon.connections()), (1, 0));
    let (kept, left) = document.split_once("<main>").unwrap().1.split_once("Another branch").unwrap();
    for part in [
        "&lt;script&gt;",
        "<strong>Done</strong>",
        ">return</span>",
        ">fresh</span>",
        "data:image/png",
        "$0.",
        "is kept",
    ] {
        assert_contains(kept, part);
    }
    assert_contains(left, "the branch that is left");
    let call = kept.split("<article").find(|article| article.contains("$ cat hostile.txt")).unwrap();
    ["Refused: denied.invalid:80", "This prompt changed: &lt;b&gt;.txt, a.js"]
        .iter()
        .for_each(|part| assert_contains(call, part));
    for link in document.split("href=\"#").skip(1) {
        assert_contains(&document, &format!("id=\"{}\"", link.split('"').next().unwrap()));
    }

    // The browser does fetch from a page that asks it to.
    in_browser(&world, &world.write("control.html", hostile.replace("alert", "void")));
    assert_eq!(beacon.requests().len(), 1);
}
