//! Reading a long log, following it, and `audit.keep`.

use std::fs;
use std::io::{BufRead, BufReader};

use jiff::{SignedDuration, Timestamp};
use picket_policy::{AuditPolicy, Sourced};
use picket_trust::audit::Event;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::installed;
use crate::support::model::Reply;
use crate::support::world::{PI, World};

/// Writes a log that verifies, in files of records with these ages in days. The last file is the active one.
pub fn aged_log(world: &World, files: &[&[i64]], padding: usize) {
    let (mut seq, mut hash, mut text) = (0, "0".repeat(64), String::new());
    for (index, ages) in files.iter().enumerate() {
        text.clear();
        for age in *ages {
            seq += 1;
            let time = Timestamp::now().checked_sub(SignedDuration::from_hours(24 * age)).unwrap();
            let line = format!(
                r#"{{"version":1,"seq":{seq},"prev":"{hash}","time":"{time}","run":"old","event":"policy","digest":"n{seq}{}"}}"#,
                "x".repeat(padding)
            );
            hash = hex::encode(Sha256::digest(&line));
            text += &(line + "\n");
        }
        let name = if index + 1 == files.len() { "log.jsonl".to_owned() } else { format!("log-{seq:012}.jsonl") };
        world.write_agent(format!("picket/audit/{name}"), &text);
    }
    let head = json!({"version": 1, "seq": seq, "hash": hash, "length": text.len()});
    world.write_agent("picket/audit/head.json", head.to_string());
}

fn numbers(world: &World, filter: &[&str]) -> Value {
    let records = world.pi(&[&["audit", "--json", "--event", "policy"], filter].concat()).ok().json();
    records.as_array().unwrap().iter().map(|record| record["seq"].clone()).collect()
}

fn keeping(period: &str) -> AuditPolicy {
    AuditPolicy { keep: Some(Sourced::built_in(period.parse().unwrap())), ..AuditPolicy::default() }
}

#[test]
fn filters_and_limits_reach_across_segments() {
    let world = World::without_image();
    // Longer lines than the blocks in which the log is read backwards.
    aged_log(&world, &[&[9, 8], &[7], &[5, 4]], 70_000);
    assert_eq!(numbers(&world, &["--until", "156h"]), json!([1, 2, 3]));
    assert_eq!(numbers(&world, &["--since", "204h", "--until", "108h"]), json!([2, 3, 4]));
    assert_eq!(numbers(&world, &["--until", "156h", "--limit", "2"]), json!([2, 3]));
    for limit in 0..7_usize {
        let expected = Value::from_iter(6_usize.saturating_sub(limit).max(1)..=5);
        assert_eq!(numbers(&world, &["--limit", &limit.to_string()]), expected);
    }
}

#[test]
fn a_long_log_is_streamed_and_its_end_is_read_alone() {
    let world = World::without_image();
    let measure = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=open('printed', 'w'))
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    world.write("measure.py", measure);
    let peak =
        |command: &str| world.sh(&format!("python3 measure.py {PI:?} audit {command}")).trim().parse::<u64>().unwrap();
    // Most of a debug build's memory is its own code.
    let with_no_log = peak("--json");
    aged_log(&world, &[&[1; 20_000]], 4000);
    for command in ["verify", "--json"] {
        let more = peak(command).saturating_sub(with_no_log);
        assert!(more < 10_000, "`pi audit {command}` took {more} KiB more for a log of 80 MB");
    }
    assert_eq!(world.sh("wc -l < printed").trim(), "20002");
    let read = world.sh(&format!("{PI:?} audit > printed 2>&1; sed -n 's/^rchar: //p' /proc/$$/io"));
    assert!(read.trim().parse::<u64>().unwrap() < 4 << 20, "the newest 200 took a read of {read} bytes");
    assert_eq!(world.sh("grep -c policy printed; grep -c Older printed"), "200\n1\n");
}

#[test]
fn follow_prints_each_record_once_while_the_log_is_rotated() {
    let world = World::without_image();
    aged_log(&world, &[&[20, 20]], 0);
    let mut child = world.command(&["audit", "--follow", "--json", "--limit", "1"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap()["seq"].clone();
    assert_eq!(next(), 2);
    world.log().record(Event::ProfileRemoved).unwrap();
    world.log().trim(&keeping("90d")).unwrap();
    world.log().record(Event::ProfileRemoved).unwrap();
    let later = [next(), next()];
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(later, [3, 4]);
    assert!(world.agent.join("picket/audit/log-000000000003.jsonl").exists());
}

#[test]
fn a_run_drops_what_is_older_than_keep_and_the_rest_verifies() {
    let world = World::new();
    aged_log(&world, &[&[200, 150], &[120, 100], &[95, 40], &[30]], 0);
    let _model = world.script([Reply::text("ok"), Reply::text("ok")]);
    world.pi(&["-p", "go"]).ok();
    assert_eq!(numbers(&world, &["--until", "1d"]), json!([1, 2, 3, 4, 5, 6, 7]));
    let kept = world.pi(&["audit", "verify", "--json"]).ok().json()["head"].as_str().unwrap().to_owned();

    world.join_team("lock = ['audit']\naudit.keep = '90d'");
    world.write_agent("policy.toml", "audit.keep = '1d'");
    world.pi(&["-p", "go"]).ok().says("audit.keep = 1d").says("is ignored");
    assert_eq!(numbers(&world, &["--until", "1d"]), json!([5, 6, 7]));
    world.pi(&["audit", "verify", "--head", &kept]).ok().says("has dropped: 4");

    let folder = world.agent.join("picket/audit");
    world.sh(&format!("cp -a {folder:?} ../whole"));
    for (damage, message) in [
        ("rm log-000000000006.jsonl", "holds record 7 where 1 belongs"),
        ("sed -i 1d log-000000000006.jsonl", "holds record 6 where 1 belongs"),
        ("sed -i s/n6/m6/ log-000000000006.jsonl", "line 2 of log-000000000006.jsonl was edited"),
        ("rm $(ls log-* | tail -n 1)", "records were removed|cut off"),
    ] {
        world.sh(&format!("rm -r {folder:?}; cp -a ../whole {folder:?}; cd {folder:?}; {damage}"));
        let outcome = world.pi(&["audit", "verify"]).exits(1);
        assert!(message.split('|').any(|part| outcome.stdout.contains(part)), "{damage}: {outcome}");
    }
}

#[test]
fn a_rotation_that_was_killed_half_way_leaves_a_log_that_verifies_and_goes_on() {
    let world = World::without_image();
    aged_log(&world, &[&[20, 20]], 0);
    let folder = world.agent.join("picket/audit");
    fs::rename(folder.join("log.jsonl"), folder.join("log-000000000002.jsonl")).unwrap();
    world.pi(&["audit", "verify"]).ok();
    world.log().record(Event::ProfileRemoved).unwrap();
    world.pi(&["audit", "verify"]).ok().says("Records: 3");
}

#[test]
fn the_sample_of_a_trimmed_log_verifies_and_tells_its_story() {
    let world = World::without_image();
    let sample = installed::repository().join("tests/samples/audit-trimmed");
    world.sh(&format!("mkdir ~/.pi/agent/picket; cp -r {sample:?} ~/.pi/agent/picket/audit"));
    world.pi(&["audit", "verify"]).ok().says("has dropped");
    assert_eq!(world.pi(&["audit"]).ok().says("transfer").says("log_trimmed").stderr, "");
    world.pi(&["audit", "story"]).ok().says("exit code 0").says("completed");
    let collector = "http://127.0.0.1:4318".parse().unwrap();
    assert_eq!(world.log().outbox(&collector).waiting().unwrap().count(), 0);
}
