//! Commands, flags, messages and the command context.

use serde_json::json;

use super::{entries, project_extension, said, user_extension};
use crate::support::model::{Gate, Reply};
use crate::support::rpc::Rpc;
use crate::support::world::{World, assert_contains};

#[test]
fn commands_of_one_name_are_numbered_and_a_project_cannot_run_the_users() {
    let world = World::new();
    let _server = world.script([]);
    project_extension(
        &world,
        "p",
        r#"
        command("review", (args, ctx) => say(ctx, "project " + args));
        command("borrow", () => pi.sendUserMessage("/review:2 borrowed", { expandPromptTemplates: true }));
    "#,
    );
    user_extension(&world, "u", "command('review', (args, ctx) => say(ctx, 'user ' + args))");
    let mut rpc = Rpc::start(&world, &["--approve"]);
    rpc.prompt("/review:1 a b");
    rpc.notice("project a b");
    rpc.prompt("/review:2 c");
    rpc.notice("user c");
    rpc.prompt("/borrow");
    assert_contains(rpc.until("extension_error")["error"].as_str().unwrap(), "only the user can run it");
    rpc.finish().ok().never_says("user borrowed");
}

#[test]
fn flags_are_listed_checked_and_handed_over() {
    let world = World::new();
    user_extension(
        &world,
        "x",
        r#"
        let handled = [];
        pi.registerFlag("depth", { description: "How deep to dig", type: "string", default: "1" });
        pi.registerFlag("loud", { type: "boolean" });
        pi.registerFlag("greet", { description: "Whom to greet", handler: (value, ctx) => handled.push([value, ctx.mode]) });
        tool("flags", () => [pi.getFlag("depth"), pi.getFlag("loud"), handled]);
    "#,
    );
    let flags = |args| world.calls(args, [Reply::tool("flags", json!({}))]).results.remove(0);
    assert_eq!(flags(&[]), r#"["1",null,[]]"#);
    assert_eq!(flags(&["--depth", "3", "--greet=Ada", "--loud"]), r#"["3",true,[["Ada","print"]]]"#);
    world.pi(&["--help"]).ok().says("--depth").says("How deep to dig");
    world.pi(&["--deep", "-p", "go"]).exits(2).says("--deep");
    world.pi(&["-p", "go", "--depth"]).exits(2).says("needs a value");
}

#[test]
fn messages_arrive_when_their_sender_asks() {
    let world = World::new();
    user_extension(
        &world,
        "x",
        r#"
        const note = (content) => ({ customType: "note", content, display: true });
        command("later", () => pi.sendMessage(note("next turn"), { deliverAs: "nextTurn" }));
        command("busy", () => {
          pi.sendUserMessage("follow-up", { deliverAs: "followUp" });
          pi.sendMessage(note("steering"), { deliverAs: "steer" });
        });
        command("blocks", () => pi.sendMessage([{ type: "text", text: "bare blocks" }], { triggerTurn: true }));
        command("returns", () => ({ messages: [{ role: "user", content: [{ type: "text", text: "returned" }] }] }));
    "#,
    );
    let gate = Gate::new();
    let server =
        world.script([Reply::text("1").held_by(&gate)].into_iter().chain(["2", "3", "4", "5"].map(Reply::text)));
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("/later");
    rpc.send(json!({"type": "prompt", "message": "go"}));
    server.wait_for_requests(1);
    rpc.prompt("/busy");
    rpc.wait_for("the follow-up", |record| record["type"] == "queue_update" && record["followUp"][0] == "follow-up");
    gate.open();
    rpc.until("agent_settled");
    for command in ["/blocks", "/returns"] {
        rpc.prompt(command);
        rpc.until("agent_settled");
    }
    let requests = server.requests();
    assert_eq!(requests.len(), 5);
    for (request, last) in requests.iter().zip(["next turn", "steering", "follow-up", "bare blocks", "returned"]) {
        assert_contains(request.last_user_text(), last);
    }
}

#[test]
fn a_command_in_print_mode_is_waited_for() {
    let world = World::new();
    user_extension(&world, "x", "command('ask', (text) => pi.sendUserMessage(text))");
    let _server = world.script([Reply::text("an answer")]);
    assert_eq!(world.pi(&["-p", "/ask something"]).ok().stdout, "an answer\n");
}

#[test]
fn a_command_moves_to_other_sessions_and_its_old_context_goes_stale() {
    let world = World::new();
    user_extension(
        &world,
        "x",
        r#"
        const users = (ctx) => ctx.sessionManager.getBranch().filter((entry) => entry.message?.role === "user");
        const texts = (ctx) => users(ctx).map(({ message }) => message.content[0].text);
        const withSession = (ctx) => say(ctx, "now " + text(texts(ctx)));
        pi.on("session_start", (event, ctx) => say(ctx, "started " + JSON.stringify(event.reason)));
        command("fresh", async (_, old) => {
          await old.newSession({
            parentSession: old.sessionManager.getSessionFile(),
            setup: (session) => session.appendMessage({ role: "user", content: [{ type: "text", text: "seeded" }], timestamp: 1 }),
            async withSession(ctx) {
              await ctx.sendUserMessage("handed over");
              const isStale = (use) => { try { use(); } catch (error) { return /stale/.test(error.message); } };
              say(ctx, "stale " + text([isStale(() => old.cwd), isStale(() => pi.appendEntry("x"))]));
              withSession(ctx);
            },
          });
        });
        command("branch", (_, ctx) => ctx.fork(users(ctx).at(-1).id, { withSession }));
        command("switch", (path, ctx) => ctx.switchSession(path, { withSession }));
    "#,
    );
    let _server = world.script(["1", "2"].map(Reply::text));
    let mut rpc = Rpc::start(&world, &[]);
    rpc.prompt("first");
    let first = world.sessions().remove(0);

    rpc.prompt("/fresh");
    assert_eq!(said(&mut rpc, "stale"), json!([true, true]));
    assert_eq!(said(&mut rpc, "now"), json!(["seeded", "handed over"]));
    assert_eq!(entries(&world, 1)[0]["parentSession"], json!(first));
    rpc.prompt("/branch");
    assert_eq!(said(&mut rpc, "now"), json!(["seeded"]));
    rpc.prompt(&format!("/switch {}", first.display()));
    assert_eq!(said(&mut rpc, "now"), json!(["first"]));
    for reason in ["startup", "new", "fork", "resume"] {
        assert_eq!(said(&mut rpc, "started"), reason);
    }

    let elsewhere = world.read(&first).replace(world.project.to_str().unwrap(), world.root.to_str().unwrap());
    let foreign = world.write(first.with_file_name("foreign.jsonl"), elsewhere);
    for path in [foreign, world.root.join("missing.jsonl")] {
        rpc.prompt(&format!("/switch {}", path.display()));
        assert_contains(
            rpc.until("extension_error")["error"].as_str().unwrap(),
            "not a stored session of this workspace",
        );
    }
}
