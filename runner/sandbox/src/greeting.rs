//! What a fresh container says before its guest may run, and the checks that need no file of the host's.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use picket_image::link::Link;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use crate::blueprint::Bind;
use crate::driver::Attached;
use crate::{Access, Identity, SandboxError};

const PATIENCE: Duration = Duration::from_secs(120);
const REPORT_LIMIT: u64 = 32 << 20;

impl Attached {
    /// What the container prints, up to and without `end`.
    pub async fn hear(&mut self, end: &str) -> Result<String, SandboxError> {
        let (mut said, mut limited) = (Vec::new(), (&mut self.output).take(REPORT_LIMIT));
        let read = async {
            while !said.ends_with(end.as_bytes()) {
                if limited.read_until(b'\n', &mut said).await? == 0 {
                    return Err(io::Error::other("it printed too much"));
                }
            }
            Ok(())
        };
        let heard = tokio::time::timeout(PATIENCE, read).await;
        heard.map_err(|_| SandboxError::NoGuest { cause: "did not answer".to_owned() })?.map_err(ended)?;
        Ok(String::from_utf8_lossy(&said[..said.len() - end.len()]).into_owned())
    }

    pub async fn say(&mut self, text: &str) -> Result<(), SandboxError> {
        self.input.write_all(text.as_bytes()).await.map_err(ended)?;
        self.input.flush().await.map_err(ended)
    }

    /// Reads what `start.sh` prints, checks the mount table, and gives the identity that the zone sees at each mount.
    pub async fn mounts(&mut self, binds: &[Bind]) -> Result<Vec<Identity>, SandboxError> {
        let report = self.hear("\n\n").await?;
        let (identities, table) = report.split_once('\n').unwrap_or_default();
        let seen: Option<Vec<_>> = identities.split_whitespace().map(parse).collect();
        let seen = seen.filter(|seen| seen.len() == binds.len());
        let seen = seen.ok_or_else(|| SandboxError::NoGuest { cause: "did not report its mounts".to_owned() })?;
        require_mounted(binds, table).map(|()| seen)
    }

    /// Lets the guest run.
    pub async fn into_link(mut self) -> Result<Link, SandboxError> {
        self.say("\n").await?;
        Ok(Link::new(self.output, self.input))
    }
}

fn ended(error: io::Error) -> SandboxError {
    SandboxError::NoGuest { cause: format!("ended at once ({error})") }
}

/// A read-only cover has the identity of the file beneath it, so only the table shows that it is there.
fn require_mounted(binds: &[Bind], table: &str) -> Result<(), SandboxError> {
    let rows = table.lines().filter_map(|row| row.split_once(' '));
    let mounted: HashMap<_, _> = rows.map(|(point, options)| (point, options.starts_with("ro"))).collect();
    let is_lost = |bind: &&Bind| {
        let escapes = [('\\', r"\134"), (' ', r"\040"), ('\t', r"\011"), ('\n', r"\012")];
        let point =
            escapes.iter().fold(bind.target.to_string_lossy().into_owned(), |text, (c, to)| text.replace(*c, to));
        match mounted.get(point.as_str()) {
            Some(is_read_only) => !is_read_only && bind.access == Access::Read,
            // The table has a path without links, and only the image puts links on the way to an outer mount.
            None => binds.iter().any(|outer| outer.target != bind.target && bind.target.starts_with(&outer.target)),
        }
    };
    binds.iter().find(is_lost).map_or(Ok(()), |bind| Err(SandboxError::MountLost { path: bind.target.clone() }))
}

fn parse(pair: &str) -> Option<Identity> {
    let (device, inode) = pair.split_once(':')?;
    Some(Identity { device: device.parse().ok()?, inode: inode.parse().ok()? })
}
