//! Foreign text reaches a terminal with colours and styles at most.

use picket_tui::text::Clean;
use proptest::prelude::*;

use super::config;

#[test]
fn styles_stay_and_every_other_sequence_goes() {
    for (given, styled, plain) in [
        ("\x1b[1;31mred", "\x1b[1m\x1b[31mred\x1b[0m", "red"),
        ("\x1b[38:2::1:2:3mx\x1b[m", "\x1b[38;2;1;2;3mx\x1b[0m", "x"),
        ("\x1b[48;5;8;8mx", "\x1b[48;5;8mx\x1b[0m", "x"),
        ("a\x1b]52;c;aGk=\x07b\x1b]8;;http://x\x1b\\c", "abc", "abc"),
        ("a\x1bP+q544e\x1b\\b\x1b_pi:c\x07c", "abc", "abc"),
        ("a\x1b[2J\x1b[H\x1b[?1049h\x1b[>4;2m\x1bcb", "ab", "ab"),
        ("a\u{9b}2J\r\x08\x07\u{202e}\tb\r\n", "a2J\tb\n", "a2J\tb\n"),
        ("a\x1b]0;never ends\nnext 日本", "a\nnext 日本", "a\nnext 日本"),
    ] {
        assert_eq!(Clean::styled(given).as_str(), styled, "{given:?}");
        assert_eq!(Clean::plain(given).as_str(), plain, "{given:?}");
    }
}

#[test]
fn a_review_spells_out_what_would_not_show() {
    let review = Clean::review("if a\u{202e} \u{200b}b\u{e0041}\u{3164}\x1b[8m\rc\r\ne\u{301} 日本\n");
    assert_eq!(review.as_str(), "if a<U+202E> <U+200B>b<U+E0041><U+3164><U+001B>[8m<U+000D>c\ne\u{301} 日本\n");
    assert_eq!(Clean::review_line("a\r\nb").as_str(), "a<U+000D><U+000A>b");
}

fn hostile_text() -> impl Strategy<Value = String> {
    let parts = "\x1b|\x1b[|\x1b]|\x1bP|\x1b_|\x1b\\|\x07|\u{9b}|\u{9d}|\u{9c}|38|2|5|8|;|:|?|m|H|\n|\r|\u{202e}|日|Ü|\x1b[3|\t|\x18|\x7f|a";
    let part = prop::sample::select(parts.split('|').map(String::from).collect::<Vec<_>>());
    prop::collection::vec(prop_oneof![4 => part, 1 => any::<char>().prop_map(String::from)], 0..40)
        .prop_map(|parts| parts.concat())
}

#[test]
fn no_input_leaves_a_control_in_any_form() {
    let style = regex::Regex::new("\x1b\\[[0-9;]+m").unwrap();
    let is_harmless =
        |text: &str| text.chars().all(|c| matches!(c, '\n' | '\t') || !(c.is_control() || c == '\u{202e}'));
    proptest!(config(2000), |(text in hostile_text())| {
        let styled = Clean::styled(&text);
        let plain = Clean::plain(&text);
        prop_assert_eq!(style.replace_all(styled.as_str(), ""), plain.as_str());
        prop_assert!(is_harmless(plain.as_str()));
        prop_assert!(is_harmless(Clean::review(&text).as_str()));
        prop_assert!(styled.to_lines().iter().all(|line| is_harmless(&line.to_string())));
        prop_assert_eq!(&Clean::styled(styled.as_str()), &styled);
        prop_assert_eq!(plain.as_str().matches('\n').count(), text.matches('\n').count());
        prop_assert!(!Clean::line(&text).as_str().contains('\n'));
        prop_assert!(!Clean::review_line(&text).as_str().contains('\n'));
    });
}

#[test]
fn a_terminal_that_shows_any_input_is_left_as_plain_text_would_leave_it() {
    proptest!(config(500), |(text in hostile_text())| {
        let [styled, plain] = [Clean::styled(&text), Clean::plain(&text)].map(|clean| {
            let mut terminal = vt100::Parser::new(50.try_into().unwrap(), 200.try_into().unwrap(), 0);
            terminal.process(format!("the host's own\n{clean}").as_bytes());
            let screen = terminal.screen();
            (screen.contents(), screen.cursor_position(), screen.attributes_formatted(), screen.input_mode_formatted())
        });
        prop_assert!(styled.0.starts_with("the host's own"));
        prop_assert_eq!(styled, plain);
    });
}
