//! Taking turns, medians, and the table's rows.

use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::support::model::{ModelServer, Reply};
use crate::support::upstream;
use crate::support::world::{World, eventually};
use crate::support::{engine, installed};

#[derive(Clone, Copy, PartialEq)]
pub enum Agent {
    Picket,
    Pi,
    /// Pi wholly in a container, as its own manual advises.
    PiInDocker,
}

pub const BOTH: [Agent; 2] = [Agent::Picket, Agent::Pi];

impl Agent {
    pub fn command(self, world: &World, args: &[&str]) -> Command {
        match self {
            Self::Picket => world.command(args),
            Self::Pi => upstream::command(world, args),
            Self::PiInDocker => {
                let (pi, mut docker) = (upstream::command(world, args), world.program("docker"));
                let image = world.pi(&["image", "status", "--json"]).ok().json()["image"]["name"].take();
                docker.args(["run", "--rm", "--network=host", "--workdir"]).arg(&world.project);
                for folder in [&world.root, &installed::tool("pi")] {
                    docker.arg(format!("--volume={0}:{0}", folder.display()));
                }
                for (name, value) in pi.get_envs().filter(|(name, _)| *name != "PATH") {
                    docker.arg(format!("--env={}={}", name.display(), value.unwrap().display()));
                }
                docker.args([image.as_str().unwrap(), "node"]).args(pi.get_args());
                docker
            }
        }
    }
}

pub fn header() {
    println!("| Work | Picket | Against | Ratio | Target |\n|---|---|---|---|---|");
}

pub fn row(work: &str, unit: &str, [ours, theirs]: [f64; 2], against: &str, target: &str) {
    println!("| {work} | {ours:.1} {unit} | {theirs:.1} {unit} ({against}) | {:.3} | {target} |", ours / theirs);
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median of `rounds` samples of each contestant, taken turn about after two rounds that warm the caches.
pub fn turn_about<T: Copy, const N: usize>(
    contestants: [T; N],
    rounds: usize,
    mut sample: impl FnMut(T) -> f64,
) -> [f64; N] {
    let mut samples = contestants.map(|_| Vec::new());
    for round in 0..rounds + 2 {
        for (contestant, samples) in contestants.into_iter().zip(&mut samples) {
            let value = sample(contestant);
            samples.extend((round >= 2).then_some(value));
        }
    }
    samples.map(median)
}

pub fn milliseconds(from: Instant, to: Instant) -> f64 {
    (to - from).as_secs_f64() * 1000.0
}

/// The milliseconds from a command's start to its exit, which must be a success.
pub fn time(command: &mut Command) -> f64 {
    let start = Instant::now();
    let output = command.output().unwrap();
    let elapsed = milliseconds(start, Instant::now());
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    elapsed
}

/// Waits for the engine to finish with a run's containers, so that the next sample does not pay for it.
pub fn settle(world: &World) {
    eventually("the containers are gone", || engine::containers(world).is_empty());
}

/// One request, as the model saw it.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub time: Instant,
    pub bytes: f64,
}

/// A model that asks for a command a number of times, checks each result, and then answers.
pub struct Turns {
    _server: ModelServer,
    arrivals: Arc<Mutex<Vec<Arrival>>>,
}

impl Turns {
    /// `command` must print `ok` last. `before_answer` runs while the agent waits for the answer.
    pub fn with(world: &World, calls: usize, command: &str, before_answer: impl Fn() + Send + Sync + 'static) -> Self {
        let arrivals = Arc::new(Mutex::new(Vec::new()));
        let (noted, command) = (arrivals.clone(), command.to_owned());
        let server = ModelServer::with(move |request| {
            noted
                .lock()
                .push(Arrival { time: Instant::now(), bytes: request.headers["content-length"].parse().unwrap() });
            match request.tool_results.last() {
                Some(result) if !result.text.lines().any(|line| line == "ok") => Reply::status(400, &result.text),
                _ if request.tool_results.len() < calls => Reply::bash(&command),
                _ => {
                    before_answer();
                    Reply::text("done")
                }
            }
        });
        world.write_agent("models.json", server.models_json());
        Self { _server: server, arrivals }
    }

    pub fn of(world: &World, calls: usize) -> Self {
        Self::with(world, calls, "echo ok", || ())
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Arrival> {
        std::mem::take(&mut self.arrivals.lock())
    }

    /// The mean milliseconds of a turn since the last call. The first turn is left out: it waits for the tools zone.
    pub fn per_turn(&self) -> f64 {
        per_turn(&self.take())
    }
}

pub fn per_turn(arrivals: &[Arrival]) -> f64 {
    milliseconds(arrivals[1].time, arrivals[arrivals.len() - 1].time) / (arrivals.len() - 2) as f64
}
