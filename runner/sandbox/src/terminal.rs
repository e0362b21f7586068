//! A program on a pseudo-terminal in a running container, for `pi sandbox shell`. Tool calls never come this way.

use std::pin::Pin;

use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::ResizeExecOptionsBuilder;
use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt};
use tokio::io::AsyncWrite;

use crate::{Container, Engine, SandboxError};

pub struct Terminal {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    /// Whatever the zone wrote, unfiltered.
    pub output: BoxStream<'static, Bytes>,
    pub control: Control,
}

pub struct Control {
    engine: Engine,
    id: String,
}

impl Terminal {
    /// The program has the container's user, limits and environment, with `env` on top.
    pub async fn open(
        engine: &Engine,
        container: &Container,
        command: Vec<String>,
        cwd: String,
        env: Vec<String>,
    ) -> Result<Self, SandboxError> {
        let config = ExecConfig {
            cmd: Some(command),
            working_dir: Some(cwd),
            env: Some(env),
            tty: Some(true),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let failed = engine.failed("open a terminal");
        let id = engine.api.create_exec(&container.name, config).await.map_err(&failed)?.id;
        let options = StartExecOptions { tty: true, ..Default::default() };
        let StartExecResults::Attached { output, input } =
            engine.api.start_exec(&id, Some(options)).await.map_err(&failed)?
        else {
            return Err(SandboxError::Engine { action: "open a terminal", cause: "it did not attach".to_owned() });
        };
        let output = output.scan((), |(), chunk| std::future::ready(chunk.ok().map(|chunk| chunk.into_bytes())));
        Ok(Self { input, output: output.boxed(), control: Control { engine: engine.clone(), id } })
    }
}

impl Control {
    /// Does nothing once the program has ended.
    pub async fn resize(&self, columns: u16, rows: u16) {
        let size = ResizeExecOptionsBuilder::new().w(columns.into()).h(rows.into()).build();
        self.engine.api.resize_exec(&self.id, size).await.ok();
    }

    pub async fn exit_code(&self) -> Option<i64> {
        self.engine.api.inspect_exec(&self.id).await.ok()?.exit_code
    }
}
