//! A blocking client for `--mode rpc`, Picket's or upstream Pi's.
//!
//! ```ignore
//! let mut rpc = Rpc::start(&world, &["-e", &extension]);
//! rpc.send(json!({"type": "prompt", "message": "go"}));
//! let question = rpc.question();
//! rpc.answer(&question, "Yes");
//! rpc.until("agent_settled");
//! rpc.finish().ok();
//! ```

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::world::{Outcome, PATIENCE, World, eventually};

pub struct Rpc {
    child: Child,
    stdin: Option<ChildStdin>,
    lines: Receiver<String>,
    stderr: Arc<Mutex<Vec<u8>>>,
    stderr_reader: Option<JoinHandle<()>>,
    /// Every record so far, in order.
    pub seen: Vec<Value>,
    /// Which of them a wait has returned. No record is returned twice.
    taken: Vec<bool>,
    commands: u32,
}

impl Rpc {
    pub fn start(world: &World, args: &[&str]) -> Self {
        Self::spawn(world.command(args))
    }

    /// Runs `command` with `--mode rpc` added.
    pub fn spawn(mut command: Command) -> Self {
        let mut child = command.args(["--mode", "rpc"]).stdin(Stdio::piped()).spawn().unwrap();
        let (stdout, mut errors) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let stderr = Arc::new(Mutex::new(Vec::new()));
        let kept = stderr.clone();
        let stderr_reader = Some(thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = errors.read(&mut chunk) {
                kept.lock().extend(&chunk[..length]);
            }
        }));
        let stdin = child.stdin.take();
        Self { child, stdin, lines, stderr, stderr_reader, seen: Vec::new(), taken: Vec::new(), commands: 0 }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.lock()).into_owned()
    }

    pub fn send_line(&mut self, line: &str) {
        let sent = writeln!(self.stdin.as_mut().unwrap(), "{line}");
        sent.unwrap_or_else(|error| panic!("{error}\n{}", self.stderr()));
    }

    /// Sends a command without waiting, and returns the id that it was given.
    pub fn send(&mut self, mut command: Value) -> String {
        self.commands += 1;
        let id = format!("c{}", self.commands);
        command["id"] = id.clone().into();
        self.send_line(&command.to_string());
        id
    }

    #[track_caller]
    pub fn response(&mut self, id: &str) -> Value {
        self.wait_for(&format!("the response to {id}"), |record| record["type"] == "response" && record["id"] == id)
    }

    /// The `data` of a command that must succeed.
    #[track_caller]
    pub fn call(&mut self, command: Value) -> Value {
        let id = self.send(command);
        let response = self.response(&id);
        assert_eq!(response["success"], true, "{response}\n{}", self.stderr());
        response["data"].clone()
    }

    /// [`Self::call`], for a command that has no fields.
    #[track_caller]
    pub fn get(&mut self, kind: &str) -> Value {
        self.call(json!({"type": kind}))
    }

    /// The `error` of a command that must fail.
    #[track_caller]
    pub fn refused(&mut self, command: Value) -> String {
        let id = self.send(command);
        let response = self.response(&id);
        response["error"].as_str().unwrap_or_else(|| panic!("it succeeded: {response}")).to_owned()
    }

    /// Sends a prompt or a `/command`, waits for the run that it starts, if any, and returns the records of that time.
    #[track_caller]
    pub fn prompt(&mut self, message: &str) -> Vec<Value> {
        let first = self.seen.len();
        if self.call(json!({"type": "prompt", "message": message}))["disposition"] == "started" {
            self.wait_from(first, "agent_settled", |record| record["type"] == "agent_settled");
        }
        self.seen[first..].to_vec()
    }

    /// The next record of this type.
    #[track_caller]
    pub fn until(&mut self, kind: &str) -> Value {
        self.wait_for(kind, |record| record["type"] == kind)
    }

    /// The next dialog, the host's or an extension's.
    #[track_caller]
    pub fn question(&mut self) -> Value {
        self.wait_for("a question", |record| {
            ["select", "confirm", "input", "editor"].iter().any(|m| record["method"] == *m)
        })
    }

    /// Answers with a choice or a text, with a boolean for `confirm`, or cancels with null.
    pub fn answer(&mut self, question: &Value, answer: impl Into<Value>) {
        let (field, value) = match answer.into() {
            Value::Null => ("cancelled", true.into()),
            Value::Bool(confirmed) => ("confirmed", confirmed.into()),
            value => ("value", value),
        };
        self.send_line(&json!({"type": "extension_ui_response", "id": question["id"], field: value}).to_string());
    }

    /// The next notification that holds `part`.
    #[track_caller]
    pub fn notice(&mut self, part: &str) -> Value {
        self.wait_for(part, |record| record["method"] == "notify" && record["message"].as_str().unwrap().contains(part))
    }

    /// The first matching record that no wait has returned yet, whether it came earlier or is still to come.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
        self.wait_from(0, what, matches)
    }

    #[track_caller]
    fn wait_from(&mut self, mut index: usize, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
        loop {
            if index == self.seen.len() && !self.receive() {
                panic!("gave up waiting for {what}\n--- stdout\n{}--- stderr\n{}", self.transcript(), self.stderr());
            }
            if !self.taken[index] && matches(&self.seen[index]) {
                self.taken[index] = true;
                return self.seen[index].clone();
            }
            index += 1;
        }
    }

    fn receive(&mut self) -> bool {
        let Ok(line) = self.lines.recv_timeout(PATIENCE) else { return false };
        self.seen.push(serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line}")));
        self.taken.push(false);
        true
    }

    fn transcript(&self) -> String {
        self.seen.iter().map(|record| format!("{record}\n")).collect()
    }

    /// Closes the input, which ends the run. The outcome has every record.
    pub fn finish(mut self) -> Outcome {
        self.stdin = None;
        self.exited()
    }

    /// Waits for the process to end by itself.
    pub fn exited(mut self) -> Outcome {
        eventually("the process ends", || self.child.try_wait().unwrap().is_some());
        while self.receive() {}
        self.stderr_reader.take().unwrap().join().unwrap();
        Outcome { code: self.child.wait().unwrap().code(), stdout: self.transcript(), stderr: self.stderr() }
    }
}

impl Drop for Rpc {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
