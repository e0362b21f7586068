//! What a back end needs of an engine.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::PathBuf;
use std::pin::Pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{Stream, StreamExt, stream};
use picket_policy::SandboxPolicy;
use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio_util::io::StreamReader;

use crate::blueprint::Blueprint;
use crate::{Image, Limits, SandboxError, Terminal};

/// How much of a container's standard error is kept, to explain its death.
const LAST_WORDS: usize = 1500;

#[async_trait]
pub(crate) trait Driver: Send + Sync {
    /// As `sandbox.engine` spells it.
    fn host(&self) -> &str;

    /// The engine's name and version, for people.
    async fn version(&self) -> Result<String, SandboxError>;

    async fn terms(&self, policy: &SandboxPolicy) -> Result<Terms, SandboxError>;

    /// Makes the volume, unless it exists.
    async fn volume(&self, name: &str, owner: &str) -> Result<Volume, SandboxError>;

    async fn volumes(&self, owner: &str) -> Result<Vec<String>, SandboxError>;

    async fn drop_volume(&self, name: &str) -> Result<(), SandboxError>;

    /// The caller removes the container, whatever the outcome.
    async fn start(&self, blueprint: &Blueprint<'_>) -> Result<Attached, SandboxError>;

    /// Kills and removes a container. One that is gone already is no error.
    async fn remove(&self, name: &str) -> Result<(), SandboxError>;

    async fn terminal(&self, name: &str, command: Vec<String>) -> Result<Terminal, SandboxError>;

    /// The containers whose state label has this value.
    async fn containers(&self, state: &str) -> Result<Vec<Found>, SandboxError>;
}

/// What policy and the engine have agreed on, for every container of a run.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub image: Image,
    pub limits: Limits,
    pub runtime: Option<String>,
    /// The ids in a container that are the user's on the engine's machine.
    pub user: (u32, u32),
    pub has_selinux: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Volume {
    pub name: String,
    /// Where Docker keeps it. A cluster needs only the name.
    pub folder: PathBuf,
}

/// Where a pod runs.
#[derive(Clone, Debug)]
pub(crate) struct Whereabouts {
    pub node: String,
    pub address: String,
}

pub(crate) struct Found {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub status: String,
}

/// A started container's standard streams.
pub(crate) struct Attached {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    /// It ends in an error that says why the container did.
    pub output: Pin<Box<dyn AsyncBufRead + Send>>,
    pub whereabouts: Option<Whereabouts>,
}

pub(crate) enum Printed {
    Output(Bytes),
    Error(Bytes),
}

/// For [`Attached::output`]. `end` is awaited once nothing more is printed.
pub(crate) fn output_of(
    printed: impl Stream<Item = Printed> + Send + 'static,
    end: BoxFuture<'static, String>,
) -> Pin<Box<dyn AsyncBufRead + Send>> {
    let chunks = stream::try_unfold((printed.boxed(), end, VecDeque::new()), |(mut printed, end, mut words)| async {
        while let Some(chunk) = printed.next().await {
            match chunk {
                Printed::Output(bytes) => return Ok(Some((bytes, (printed, end, words)))),
                Printed::Error(bytes) => words.extend(&bytes[bytes.len().saturating_sub(LAST_WORDS)..]),
            }
            words.drain(..words.len().saturating_sub(LAST_WORDS));
            tokio::task::coop::consume_budget().await;
        }
        let end = end.await;
        Err(io::Error::other(match String::from_utf8_lossy(words.make_contiguous()).trim() {
            "" => end,
            words => format!("{end}; its last output: {words}"),
        }))
    });
    Box::pin(StreamReader::new(chunks))
}

/// Why a container with this exit status has ended.
pub(crate) fn describe_exit(status: i64) -> String {
    match status {
        137 => "killed, perhaps for using more than `sandbox.memory`".to_owned(),
        124 => "it heard nothing from this machine for too long".to_owned(),
        status => format!("exit status {status}"),
    }
}

/// The command that runs `program` on a terminal with the environment of a zone's other programs.
pub(crate) fn in_zone(cwd: String, program: Vec<String>) -> Vec<String> {
    let script = format!(
        r#". {}/environment.sh; export TERM=xterm-256color; cd "$0" && exec "$@""#,
        picket_image::layout::GUEST
    );
    ["/bin/sh".to_owned(), "-c".to_owned(), script, cwd].into_iter().chain(program).collect()
}
