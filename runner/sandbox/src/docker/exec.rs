//! A program on a pseudo-terminal in a running container, for `pi sandbox shell`.

use async_trait::async_trait;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::ResizeExecOptionsBuilder;
use futures::StreamExt;

use super::Docker;
use crate::{Control, SandboxError, Terminal};

struct Exec {
    engine: Docker,
    id: String,
}

/// The program has the container's user, limits and environment.
pub(super) async fn open(engine: &Docker, container: &str, command: Vec<String>) -> Result<Terminal, SandboxError> {
    let config = ExecConfig {
        cmd: Some(command),
        tty: Some(true),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        ..Default::default()
    };
    let failed = engine.failed("open a terminal");
    let id = engine.api.create_exec(container, config).await.map_err(&failed)?.id;
    let options = StartExecOptions { tty: true, ..Default::default() };
    let StartExecResults::Attached { output, input } =
        engine.api.start_exec(&id, Some(options)).await.map_err(&failed)?
    else {
        return Err(SandboxError::Engine { action: "open a terminal", cause: "it did not attach".to_owned() });
    };
    let output = output.scan((), |(), chunk| std::future::ready(chunk.ok().map(|chunk| chunk.into_bytes())));
    Ok(Terminal { input, output: output.boxed(), control: Box::new(Exec { engine: engine.clone(), id }) })
}

#[async_trait]
impl Control for Exec {
    async fn resize(&self, columns: u16, rows: u16) {
        let size = ResizeExecOptionsBuilder::new().w(columns.into()).h(rows.into()).build();
        self.engine.api.resize_exec(&self.id, size).await.ok();
    }

    async fn exit_code(&self) -> Option<i64> {
        self.engine.api.inspect_exec(&self.id).await.ok()?.exit_code
    }
}
