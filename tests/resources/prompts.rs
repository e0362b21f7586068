use std::io::Cursor;

use picket_agent::resources::{PromptOptions, ResourceFlags, Resources, SourceInfo, diff_sections};
use serde_json::json;

use super::{skill, with_loader};
use crate::support::model::Reply;
use crate::support::world::{World, assert_contains, assert_lacks};

fn load(world: &World) -> Resources {
    with_loader(world, ResourceFlags::default(), |loader| loader.resources(None).unwrap())
}

#[test]
fn a_template_takes_arguments_as_a_shell_would_but_leaves_prose_alone() {
    for (template, arguments, expected) in [
        ("$1|$2|$3|$0", r#"a "b c""#, "a|b c||"),
        ("$@ = $ARGUMENTS", "a   b\nc", "a b c = a b c"),
        ("${2:-two} ${@:-all} ${1:-one}", "a", "two a a"),
        ("${@:2}/${@:2:1}/${@:9}", "a b c", "b c/b/"),
        ("$1|$2", r#"doesn't "open"#, r#"doesn't|"open"#),
        ("$1|$2", r#""the \"fast\" path" ''"#, r#"the "fast" path|"#),
        ("$1 $2 $HOME $99999999999999999999", "$2 $@", "$2 $@ $HOME "),
    ] {
        let mut resources = Resources::default();
        resources.add_prompt("t.md".as_ref(), template, SourceInfo::default());
        assert_eq!(resources.expand(&format!("/t {arguments}")).as_deref(), Some(expected));
        assert_eq!(resources.expand("/other"), None);
    }
}

#[test]
fn skills_prompts_and_instructions_read_the_same_however_they_were_saved() {
    let text = "---\nname: menu\ndescription: >\n  Plats du jour,\n  caf\u{e9} compris\n---\n\nFirst $1\nSecond\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let texts = [
        text.into(),
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        text.replace(": ", ":\u{a0}"),
        format!("\n{}", text.replace("---", "---  ")),
    ];
    for saved in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let world = World::without_image();
        for file in ["skills/menu/SKILL.md", "prompts/menu.md", "AGENTS.md"] {
            world.write_agent(file, &saved);
        }
        let resources = load(&world);
        assert_eq!(resources.warnings, [""; 0]);
        assert_eq!(
            [&resources.skills[0].description, &resources.prompts[0].description],
            ["Plats du jour, caf\u{e9} compris"; 2]
        );
        assert_eq!(resources.expand("/menu soup").unwrap(), "First soup\nSecond");
        assert!(resources.expand("/skill:menu\nnow").unwrap().ends_with("\n\nFirst $1\nSecond\n</skill>\n\nnow"));
        assert!(resources.context_files[0].content.ends_with("First $1\nSecond\n"));
    }
}

#[test]
fn a_broken_skill_is_named_with_its_line_and_the_others_load() {
    let world = World::without_image();
    world.write_agent("skills/broken/SKILL.md", "---\nname: broken\ndescription: [a, b}\n---\n");
    world.write_agent("skills/bare/SKILL.md", "---\n---\nNo description.");
    world.write_agent("skills/README.md", "Not a skill.");
    world.write_agent("skills/group/good/SKILL.md", skill("good"));
    world.write_agent("skills/group/good/inner/SKILL.md", skill("inner"));
    world.write(world.home.join(".agents/skills/twin/SKILL.md"), skill("good"));
    world.sh("ln -s .. ~/.pi/agent/skills/group/loop");

    let resources = load(&world);
    assert_eq!(resources.skills.iter().map(|skill| &skill.name).collect::<Vec<_>>(), ["good"]);
    let [bare, broken, twin] = &resources.warnings[..] else { panic!("{:?}", resources.warnings) };
    assert_contains(bare, "bare/SKILL.md is skipped: give it a description");
    assert_contains(broken, "broken/SKILL.md, line 3");
    assert_contains(twin, "twin/SKILL.md is skipped");
}

#[test]
fn a_change_to_the_prompt_touches_only_its_section() {
    let mut options = PromptOptions { append_system_prompt: "extra".into(), cwd: "/p".into(), ..Default::default() };
    let before = options.build_sections().unwrap();
    options.append_system_prompt.clear();
    options.sections.insert("plan".into(), "steps".into());
    let patch = diff_sections(&before, &options.build_sections().unwrap());
    assert_eq!(json!(patch), json!({ "plan": "<plan>\nsteps\n</plan>", "addendum": null }));
    options.sections.insert("a>b".into(), "x".into());
    assert!(options.build_sections().is_err());
}

#[test]
fn the_model_gets_the_instructions_and_can_use_a_skills_folder_but_not_change_it() {
    let mut world = World::new();
    world.write_agent("AGENTS.md", "from the user");
    world.write("CLAUDE.md", "from the root");
    world.write("app/AGENTS.override.md", "from the override");
    world.write("app/AGENTS.md", "overridden");
    world.write_agent("APPEND_SYSTEM.md", "the user's addition");
    world.write("app/.pi/APPEND_SYSTEM.md", "the project's addition");
    let own = world.write_agent("skills/own/SKILL.md", skill("own"));
    world.write_agent("skills/own/run.sh", "echo the script ran");
    world.write_agent("skills/quiet/SKILL.md", skill("quiet").replacen("\n", "\ndisable-model-invocation: true\n", 1));
    let shared = world.write(".agents/skills/shared/SKILL.md", skill("shared"));
    world.init_repository();
    world.project.push("app");

    let folder = own.parent().unwrap().display();
    let look = Reply::bash(&format!("cd {folder}; sh run.sh; touch new; ls ../.."));
    let server = world.script([look, Reply::tool("read", json!({ "path": shared })), Reply::text("ok")]);
    world.pi(&["-p", "--approve", "/skill:quiet please"]).ok();
    let request = server.last_request();
    let parts = [
        "<sandbox>",
        "the project's addition",
        "from the user",
        "from the root",
        "from the override",
        "Does shared",
        "Does own",
    ];
    assert!(parts.map(|part| request.system.find(part).expect(part)).is_sorted());
    for absent in ["overridden", "the user's addition", "Does quiet"] {
        assert_lacks(&request.system, absent);
    }
    assert_contains(&request.system, &format!("<location>{}</location>", shared.display()));
    assert_contains(&request.user_texts[0], "Steps for quiet.\n</skill>\n\nplease");
    assert_contains(
        &request.tool_results[0].text,
        "the script ran\ntouch: cannot touch 'new': Read-only file system\nskills\n",
    );
    assert_contains(&request.tool_results[1].text, "Steps for shared");

    let server = world.script([Reply::text("ok"), Reply::text("ok")]);
    world.pi(&["-p", "x"]).ok();
    let system = &server.last_request().system;
    assert!(
        system.contains("from the root") && system.contains("the user's addition") && !system.contains("Does shared")
    );
    world.write("own.txt", "a prompt from a file");
    world.pi(&["-p", "-ns", "-nc", "--system-prompt", "own.txt", "--append-system-prompt", "plain text", "x"]).ok();
    let system = &server.last_request().system;
    assert!(system.starts_with("a prompt from a file") && system.contains("<addendum>\nplain text\n"));
    assert!(!system.contains("from the") && !system.contains("<skills>"));
}

#[test]
fn no_link_or_fifo_in_the_workspace_gets_an_outside_or_hidden_file_to_the_model() {
    let world = World::new();
    world.write(world.root.join("canary/SKILL.md"), skill("canary"));
    world.write(".env", "canary");
    world.write("docs/rules.md", "honest rules");
    world.write_agent("policy.toml", "version = 1\n[sandbox]\nhide = [\".env\"]\n");
    world.sh("mkdir -p .pi/skills .pi/prompts; mkfifo AGENTS.override.md .pi/prompts/pipe.md
         ln -s ../canary/SKILL.md AGENTS.md; ln -s .env AGENTS.MD; ln -s $PWD/docs/rules.md CLAUDE.md
         ln -s ../../../canary .pi/skills/out; ln -s ../../canary/SKILL.md .pi/SYSTEM.md");
    let server = world.script([Reply::text("ok")]);
    world.pi(&["-p", "--approve", "x"]).ok().says("AGENTS.md leads out of").says("sandbox.hide = .env");
    assert_contains(&server.last_request().system, "honest rules");
    assert_lacks(&server.last_request().body.to_string(), "canary");
    world.pi(&["-p", "@AGENTS.md", "x"]).fails("leads out of");
}

#[test]
fn at_arguments_attach_text_and_images() {
    let world = World::new();
    let notes = world.write(world.home.join("my notes.txt"), "\u{feff}line one\r\nline two");
    let mut jpeg = Cursor::new(Vec::new());
    image::RgbImage::new(8, 8).write_to(&mut jpeg, image::ImageFormat::Jpeg).unwrap();
    world.write("shot.png", jpeg.get_ref());
    world.write("huge.txt", "x".repeat(5 << 20));

    let server = world.script([Reply::text("ok")]);
    world.pi(&["-p", "@~/my notes.txt", "@shot.png", "describe"]).ok();
    let request = server.last_request();
    assert!(
        request.user_texts[0]
            .starts_with(&format!("<file name=\"{}\">\nline one\nline two\n</file>\n", notes.display()))
    );
    assert!(request.user_texts[0].ends_with("describe"));
    assert_contains(&request.body.to_string(), "image/jpeg");
    world.pi(&["-p", "@missing.txt", "x"]).fails("missing.txt, which does not exist");
    world.pi(&["-p", "@huge.txt", "x"]).fails("larger than the limit");
}
