//! A connection to an engine through the user's own `ssh`, with their keys, agent and configuration.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Stdio;

use bytes::Bytes;
use futures::{StreamExt, stream};
use picket_trust::files::{create_private_dir, decode};
use picket_trust::paths::{Paths, project_key};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::process::Command;
use tokio_util::io::{ReaderStream, StreamReader};
use url::Url;

use crate::engine::programs;

/// Nobody can answer a question of ssh's, and the other machine gets nothing of the user's but the connection.
const OPTIONS: [&str; 7] = [
    "BatchMode=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
];
/// A socket's path holds about 100 bytes, and ssh adds 17 while it makes one.
const LONGEST_CONTROL_PATH: usize = 84;
const LAST_WORDS: u64 = 2000;

pub(super) struct Ssh {
    arguments: Vec<String>,
    programs: OsString,
}

impl Ssh {
    pub fn to(url: &Url, paths: &Paths) -> Self {
        let mut options: Vec<_> = OPTIONS.map(str::to_owned).into();
        let folder = paths.state().join("ssh");
        let control = folder.join(&project_key(Path::new(url.as_str()))[..12]);
        // With one login for all, a further connection costs two round trips.
        if let Some(control) =
            control.to_str().filter(|it| it.len() <= LONGEST_CONTROL_PATH && !it.contains(['"', '%']))
            && create_private_dir(&folder).is_ok()
        {
            options.extend([
                "ControlMaster=auto".into(),
                "ControlPersist=5".into(),
                format!("ControlPath=\"{control}\""),
            ]);
        }
        options.extend(url.port().map(|port| format!("Port={port}")));
        let mut arguments: Vec<_> = options.into_iter().flat_map(|option| ["-o".to_owned(), option]).collect();
        if !url.username().is_empty() {
            arguments.extend(["-l".to_owned(), url.username().to_owned()]);
        }
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        arguments.extend(["-T", "--", host].map(str::to_owned));
        // The address has been checked, so its path needs no quoting.
        let socket = if url.path().len() > 1 { format!("unix://{}", url.path()) } else { String::new() };
        arguments.push(format!(
            r#"sh -c 'command -v docker >/dev/null && exec docker ${{1:+--host "$1"}} system dial-stdio; exec podman ${{1:+--url "$1"}} system dial-stdio' sh {socket}"#
        ));
        Self { arguments, programs: programs(paths) }
    }

    /// If ssh fails, reading does too, with what ssh has said.
    pub fn dial(&self) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        let mut ssh = Command::new("ssh");
        ssh.args(&self.arguments).env("PATH", &self.programs).current_dir("/").process_group(0).kill_on_drop(true);
        let child = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.map_err(|cause| io::Error::other(format!("ssh does not start ({cause})")))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let end = async move {
            if child.wait().await?.success() {
                return Ok(Bytes::new());
            }
            let mut words = Vec::new();
            errors.take(LAST_WORDS).read_buf(&mut words).await?;
            Err(io::Error::other(decode(&words).trim().to_owned()))
        };
        let output = ReaderStream::with_capacity(output, 64 << 10).chain(stream::once(end)).boxed();
        Ok(tokio::io::join(StreamReader::new(output), input))
    }
}
