//! The pure logic behind the tools.

use picket_agent::tools::truncate::{self, MAX_BYTES, MAX_LINES};
use picket_agent::tools::{MutationQueue, ReplaceError, Replacement, replace_all};

fn replace(text: &str, edits: &[(&str, &str)]) -> Result<String, ReplaceError> {
    let edits = edits.iter().map(|&(old, new)| Replacement { old_text: old.into(), new_text: new.into() });
    replace_all(text, &edits.collect::<Vec<_>>())
}

#[test]
fn a_passage_is_found_despite_line_ends_and_look_alikes_and_the_rest_stays() {
    for (text, old, new, expected) in [
        ("a\r\nb\r\nc\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\n"),
        ("a\r\nb\nc\n", "b\n", "x\ny\n", "a\r\nx\ny\nc\n"),
        ("a\r\nb", "\nb", "", "a"),
        ("keep \u{2014} \nsay \u{201c}hi\u{201d}  \nend  \n", "say \"hi\"\nend", "bye", "keep \u{2014} \nbye  \n"),
        ("cafe\u{301} au lait", "caf\u{e9}", "tea", "tea au lait"),
        ("a\u{a0}b a b", "a b", "exact", "a\u{a0}b exact"),
    ] {
        assert_eq!(replace(text, &[(old, new)]).as_deref(), Ok(expected), "{text:?}");
    }
    assert_eq!(replace("one two", &[("two", "one"), ("one", "two")]).as_deref(), Ok("two one"));
}

#[test]
fn an_unclear_edit_is_refused_with_its_number() {
    assert_eq!(replace("abc", &[]), Err(ReplaceError::NoEdits));
    assert_eq!(replace("abc", &[("", "x")]), Err(ReplaceError::Empty(0)));
    assert_eq!(replace("abc", &[("a", "x"), ("z", "x")]), Err(ReplaceError::NotFound(1)));
    assert_eq!(replace("aaa", &[("aa", "x")]), Err(ReplaceError::Ambiguous(0)));
    assert_eq!(replace("abc", &[("bc", "x"), ("ab", "y")]), Err(ReplaceError::Overlap(1, 0)));
    assert_eq!(replace("abc", &[("b", "b")]), Err(ReplaceError::NoChange));
    assert_eq!(replace("\u{fb01}t", &[("f", "x")]), Err(ReplaceError::NotFound(0)));
}

#[test]
fn any_edit_changes_one_stretch_and_any_cut_keeps_to_the_limits() {
    let mut random = fastrand::Rng::with_seed(11);
    let pieces = ["a", "b", " ", "\n", "\r\n", "\r", "\u{e9}", "e\u{301}", "\u{2019}", "'", "\u{bd}", "\u{1f600}"];
    let mut text =
        |length: usize| (0..random.usize(..length)).map(|_| random.choice(pieces).unwrap()).collect::<String>();
    let mut made = 0;
    for _ in 0..5000 {
        let (file, old) = (text(16), text(4));
        if let Ok(changed) = replace(&file, &[(&old, "#")]) {
            let (before, after) = changed.split_once('#').unwrap();
            assert!(
                file.strip_prefix(before).is_some_and(|rest| rest.ends_with(after) && rest != after),
                "{file:?} {old:?}"
            );
            made += 1;
        }
    }
    assert!(made > 500);
    for round in 0..40 {
        let long = if round % 2 == 0 { text(40_000) } else { text(80_000).replace('\n', "") + "\n\n" };
        let (head, tail) = (truncate::head(&long, MAX_LINES), truncate::tail(&long));
        assert!(long.starts_with(&head.content) && long.trim_end().ends_with(tail.content.trim_end()));
        assert_eq!(tail.content.trim().is_empty(), long.trim().is_empty());
        for cut in [head, tail] {
            assert!(cut.content.len() <= MAX_BYTES && cut.content.lines().count() <= MAX_LINES);
            assert_eq!(cut.truncated, cut.content != long);
        }
    }
}

#[tokio::test]
async fn changes_to_one_file_take_turns_in_order_and_other_files_do_not_wait() {
    let queue = MutationQueue::default();
    let first = queue.lock("/a".into()).await;
    let [mut given_up, mut second, mut third] = [(); 3].map(|()| Box::pin(queue.lock("/a".into())));
    for waiting in [&mut given_up, &mut second, &mut third] {
        assert!(futures::poll!(waiting).is_pending());
    }
    queue.lock("/b".into()).await;
    drop(given_up);
    assert!(futures::poll!(&mut second).is_pending());
    drop(first);
    assert!(futures::poll!(&mut third).is_pending());
    drop(second.await);
    third.await;
}
