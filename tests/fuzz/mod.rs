//! Seeded random input for the parsers that face a zone. `PICKET_FUZZ` multiplies the number of cases, and
//! `PICKET_FUZZ_SEED` picks other ones.

mod homecoming;
mod link;
mod proxy;
mod stage;
mod terminal;

use proptest::test_runner::{Config, RngSeed};

fn setting(name: &str) -> u32 {
    std::env::var(name).map_or(1, |value| value.parse().unwrap_or_else(|error| panic!("{name}: {error}")))
}

fn cases(usual: u32) -> u32 {
    usual * setting("PICKET_FUZZ")
}

fn seed() -> u64 {
    setting("PICKET_FUZZ_SEED").into()
}

fn config(usual: u32) -> Config {
    Config { cases: cases(usual), rng_seed: RngSeed::Fixed(seed()), failure_persistence: None, ..Config::default() }
}

fn pick<T: Clone>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}
