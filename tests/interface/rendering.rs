//! Markdown, wrapping, themes and keys.

use picket_tui::keys::{Action, Key, Keybindings, Stroke};
use picket_tui::lines::{self, Lines};
use picket_tui::markdown::{self, Highlighter, Means};
use picket_tui::theme::{Theme, Token};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::installed;
use crate::support::world::{World, assert_contains};

fn render(text: &str, width: usize, highlighter: &mut Highlighter) -> Lines {
    let (theme, marks) = (&Theme::built_in()[1], &mut Default::default());
    markdown::render(
        text,
        Default::default(),
        width,
        Means { theme, highlighter, diagrams: None, marks, code_indent: None },
    )
}

fn shown(text: &str, width: usize) -> String {
    let rows: Vec<_> = render(text, width, &mut Highlighter::default())
        .iter()
        .map(|line| line.to_string().trim_end().to_owned())
        .collect();
    rows.join("\n")
}

#[test]
fn markdown_keeps_its_structure_when_wrapped() {
    let text = "# Title\n\nSome **bold** words and a [link](https://example.test/a).\n\n\
                1. first item that wraps around\n   - inner\n2. [x] second\n\n> quoted\n> twice\n\n\
                ```\nlet a;\n\n  indented\n```\n\n| name | 日本語 |\n|---|---|\n| a cell with many words in it | b |\n";
    let expected = "\
Title

Some bold words and a link
(https://example.test/a).

1. first item that wraps
   around
   • inner
2. [x] second

│ quoted
│ twice

▏ let a;
▏
▏   indented

name                │ 日本語
────────────────────┼───────
a cell with many    │ b
words in it         │";
    assert_eq!(shown(text, 28), expected);
}

#[test]
fn code_that_streams_ends_in_the_colours_of_code_that_came_whole() {
    let text = "```rust\n/* a\ncomment */\nfn main() { \"text\" }\n```";
    let mut highlighter = Highlighter::default();
    let streamed = (1..=text.len()).map(|end| render(&text[..end], 40, &mut highlighter)).last().unwrap();
    assert_eq!(streamed, render(text, 40, &mut Highlighter::default()));
    let style_of = |part: &str| {
        streamed.iter().flat_map(|line| &line.spans).find(|span| span.content.contains(part)).unwrap().style
    };
    let dark = &Theme::built_in()[1];
    assert_eq!(style_of("comment"), dark.fg(Token::SyntaxComment));
    assert_eq!(style_of("fn"), dark.fg(Token::SyntaxKeyword));
    assert_eq!(style_of("text"), dark.fg(Token::SyntaxString));
}

#[test]
fn any_text_fits_its_width_and_holds_no_control() {
    let parts =
        "word¦ ¦\n¦\n\n¦> ¦- ¦1. ¦```\n¦**¦`¦日本語¦👩‍💻¦e\u{301}¦\t¦&#27;[2J¦&#10;¦\x1b]0;x\x07¦[a](b)¦<b>¦---¦# ";
    let part = prop::sample::select(parts.split('¦').collect::<Vec<_>>());
    let config = Config { cases: 500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    proptest!(config, |(parts in prop::collection::vec(part, 0..60), width in 20usize..60)| {
        let text = parts.concat();
        for line in render(&text, width, &mut Highlighter::default()) {
            prop_assert!(line.width() <= width, "{line}");
            prop_assert!(!line.to_string().contains(char::is_control));
        }
        let letters = |lines: Lines| lines.iter().map(|line| line.to_string().replace(' ', "")).collect::<String>();
        let [narrow, wide] = [width, usize::MAX].map(|width| letters(lines::paragraph(&text, Default::default(), width)));
        prop_assert_eq!(narrow, wide);
    });
}

#[test]
fn pis_own_themes_load_and_a_wrong_one_names_its_fault() {
    for name in ["dark", "light"] {
        let file = installed::upstream_pi().join(format!("dist/modes/interactive/theme/{name}.json"));
        let theme = Theme::parse(&std::fs::read_to_string(file).unwrap()).unwrap();
        assert_eq!((theme.name(), theme.palette().light), (name, name == "light"));
        assert!(theme.fg(Token::Accent).fg.is_some() && theme.bg(Token::UserMessageBg).bg.is_some());
    }
    let with_accent = |accent: &str| {
        Theme::parse(&format!(
            r##"{{"name":"t","vars":{{"a":"b","b":"a","c":"#0af"}},"colors":{{"accent":{accent}}}}}"##
        ))
    };
    for (written, read) in [("\"c\"", "#00AAFF"), ("39", "39"), ("\"oklch(100% 0 0)\"", "#FFFFFF"), ("\"\"", "")] {
        assert_eq!(with_accent(written).unwrap().palette().colors["accent"], read);
    }
    for (written, fault) in [("\"a\"", "`accent`"), ("\"#12\"", "`#12`"), ("300", "0 to 255")] {
        assert_contains(&with_accent(written).unwrap_err(), fault);
    }
}

#[test]
fn keybindings_replace_defaults_and_a_wrong_entry_keeps_its_own() {
    let world = World::without_image();
    let text =
        "\u{feff}{\"app.tools.expand\": [\"ctrl+shift+o\", \"f2\"],\r\n\"app.exit\": [], \"app.clear\": \"hyper+c\"}";
    let (bindings, problems) = Keybindings::load(&world.write_agent("keybindings.json", text));
    let is = |name, action| bindings.is(Key::named(name).unwrap(), action);
    assert!(
        is("shift+ctrl+o", Action::ExpandTools) && is("f2", Action::ExpandTools) && !is("ctrl+o", Action::ExpandTools)
    );
    assert!(!is("ctrl+d", Action::Exit) && is("ctrl+c", Action::Clear));
    assert_eq!(problems.len(), 1);
    assert_contains(&problems[0], "`app.clear` is bound to \"hyper+c\"");
    assert_contains(&Keybindings::load(&world.write_agent("keybindings.json", "{")).1[0], "line 1");
}

#[test]
fn pi_tui_recognises_every_key_as_a_zone_gets_it() {
    let names = "a shift+a ctrl+a ctrl+i alt+b ctrl+alt+p ctrl+shift+p ctrl+- ctrl+] space ctrl+space enter shift+enter alt+enter \
                 tab shift+tab escape backspace alt+backspace delete ctrl+delete up ctrl+left alt+up home ctrl+end pageUp f1 f5";
    let sent = |name| Stroke::Key(Key::named(name).unwrap()).encode();
    let keys: Vec<_> = names.split_whitespace().map(|name| (name, sent(name))).collect();
    let script = format!(
        "const {{ matchesKey }} = await import('{}/../pi-tui/dist/index.js');
         console.log(JSON.stringify({}.filter(([name, data]) => !matchesKey(data, name))))",
        installed::upstream_pi().display(),
        serde_json::json!(keys),
    );
    let mut node = World::without_image().program(installed::node());
    let unmatched = crate::support::world::run(node.current_dir("/").args(["--input-type=module", "-e", &script])).ok();
    assert_eq!(unmatched.stdout.trim(), "[]");
    assert_eq!(Stroke::decode(&sent("ctrl+left")), Stroke::Key(Key::named("ctrl+left").unwrap()));
    assert_eq!(Stroke::decode("!ls\r"), Stroke::Paste("!ls\r".to_owned()));
}
