//! How cost grows: with the session, the workspace and a download.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::time::Instant;
use std::{fs, thread};

use crate::measure::{Agent, Turns, median, milliseconds, per_turn, row, time, turn_about};
use crate::memory::{look_at, peak};
use crate::runs::{run, world_with_examples};
use crate::support::world::World;

pub fn long_run() {
    let world = world_with_examples();
    let samples = [1001, 101].map(|calls| {
        let runs = (0..3).map(|_| {
            let model = Turns::of(&world, calls);
            run(Agent::Picket, &world);
            let arrivals = model.take();
            (per_turn(&arrivals), arrivals.iter().map(|arrival| arrival.bytes).sum::<f64>() / arrivals.len() as f64)
        });
        let (times, sizes): (Vec<_>, Vec<_>) = runs.unzip();
        (median(times), median(sizes) / 1000.0)
    });
    row("A turn, over 1,000", "ms", samples.map(|(time, _)| time), "over 100", "the next row's");
    row("The request, over 1,000", "kB", samples.map(|(_, size)| size), "over 100", "");
}

pub fn large_workspace() {
    let (large, small) = (world_with_examples(), world_with_examples());
    for folder in 0..4000 {
        let folder = large.project.join(format!("part-{}/module-{folder}", folder % 50));
        fs::create_dir_all(&folder).unwrap();
        (0..50).for_each(|file| fs::write(folder.join(format!("file-{file}.txt")), "").unwrap());
    }
    let walk = || time(large.program("rg").args(["--files", "-uu"]).stdout(Stdio::null()));
    let _models = [&large, &small].map(|world| Turns::of(world, 1));
    let sample = |world: Option<&World>| world.map_or_else(walk, |world| run(Agent::Picket, world));
    let [with, without, walk] = turn_about([Some(&large), Some(&small), None], 11, sample);
    row("What 200,000 files add to a run", "ms", [with - without, 2.0 * walk], "two `rg --files -uu`", "1");

    let models = [&large, &small].map(|world| (world, Turns::of(world, 101)));
    let turns = turn_about(models.each_ref(), 5, |(world, model)| {
        run(Agent::Picket, world);
        model.per_turn()
    });
    row("A turn among 200,000 files", "ms", turns, "among none", "1");
}

const GIGABYTE: u64 = 1_000_000_000;

fn send_gigabyte(mut to: impl Write) {
    io::copy(&mut BufReader::with_capacity(1 << 20, io::repeat(0).take(GIGABYTE)), &mut to).unwrap();
}

pub fn download() {
    let world = World::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            BufReader::new(&client).lines().map(Result::unwrap).find(String::is_empty);
            write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {GIGABYTE}\r\nConnection: close\r\n\r\n").unwrap();
            send_gigabyte(client);
        }
    });
    world.write_agent("policy.toml", format!("version = 1\n[network]\nallow = ['host.docker.internal:{port}']\n"));
    let fetch = format!(
        "curl -fsS -o /dev/null -w '%{{speed_download}}' http://host.docker.internal:{port}/ > speed && echo ok"
    );
    let image = world.pi(&["image", "status", "--json"]).ok().json()["image"]["name"].as_str().unwrap().to_owned();
    let mut peaks = Vec::new();
    let speeds = turn_about([true, false], 3, |through_proxy| {
        if through_proxy {
            peaks.push(look_at(Agent::Picket, &world, &fetch, peak).0);
            world.read("speed").parse::<f64>().unwrap() / 1e6
        } else {
            bare_attach_speed(&world, &image)
        }
    });
    row("A 1 GB download through the proxy", "MB/s", speeds, "the bare attach stream", "at least 0.5");
    let idle = look_at(Agent::Picket, &world, "echo ok", peak).0;
    row("The host's peak memory in that download", "MB", [median(peaks), idle], "with none", "flat");
}

/// MB/s into a container's standard input, from when it is up until it has read everything.
fn bare_attach_speed(world: &World, image: &str) -> f64 {
    let script = format!("echo up; head -c {GIGABYTE} >/dev/null; echo read");
    let mut docker = world.program("docker");
    docker.args(["run", "-i", "--rm", "--network=none", "--log-driver=none", "--entrypoint=sh", image, "-c", &script]);
    let mut child = docker.stdin(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    let start = Instant::now();
    send_gigabyte(child.stdin.as_mut().unwrap());
    lines.next().unwrap().unwrap();
    let speed = GIGABYTE as f64 / 1000.0 / milliseconds(start, Instant::now());
    child.wait().unwrap();
    speed
}
