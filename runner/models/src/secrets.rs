//! What is taken out of a provider's response.
//!
//! Many keys are no secret: a local server takes `placeholder` or `sk-no-key-required`, and a model may well write
//! those words. So an answer loses only a key that looks random, while an error, which nobody acts on, loses any.

use picket_outbound::Scrubber;
use secrecy::ExposeSecret;

use crate::Credentials;

const STAND_IN: &str = "[key]";
/// Hiding anything shorter, such as `ollama`, would garble even an error.
const SHORTEST: usize = 8;
const SHORTEST_RANDOM: usize = 12;

pub(crate) struct Scrubbers {
    pub answers: Scrubber,
    pub errors: Scrubber,
}

impl Scrubbers {
    pub fn new(credentials: &Credentials) -> Self {
        let secret_name = |name: &str| ["auth", "key", "token", "secret", "cookie"].iter().any(|it| name.contains(it));
        let headers = credentials.headers.iter().filter(|(name, _)| secret_name(&name.to_lowercase()));
        let values = headers.map(|(_, value)| value).chain(&credentials.key).map(ExposeSecret::expose_secret);
        // Of `Bearer x`, it is x alone that a server would echo.
        let secrets = values.flat_map(|value| value.rsplit(' ').next());
        let (mut answers, mut errors) = <(Scrubber, Scrubber)>::default();
        for secret in secrets.chain(credentials.signer.iter().flat_map(|signer| signer.secrets())) {
            if secret.len() >= SHORTEST {
                errors.add(secret.into(), STAND_IN.into());
            }
            if looks_random(secret.as_bytes()) {
                answers.add(secret.into(), STAND_IN.into());
            }
        }
        Self { answers, errors }
    }
}

/// A made-up key is words, repeats and runs such as `1234` or `abcd`. A real one keeps changing between digits, small
/// letters and capitals, or goes on for longer than any word.
pub fn looks_random(key: &[u8]) -> bool {
    let words = || key.split(|byte| !byte.is_ascii_alphanumeric());
    let changes = |pair: &&[u8]| match *pair {
        [a, b] => a.is_ascii_digit() != b.is_ascii_digit() || a.is_ascii_lowercase() && b.is_ascii_uppercase(),
        _ => false,
    };
    let surprises = |word: &[u8]| word.windows(2).filter(|pair| pair[1].wrapping_sub(pair[0]) > 1).count();
    key.len() >= SHORTEST_RANDOM
        && (words().flat_map(|word| word.windows(2)).filter(changes).count() >= 5
            || words().any(|word| surprises(word) >= 20))
}
