//! Reads the requests that `recipe/requests.c` sends, and answers each with an errno.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use picket_image::link::{Link, Stream};
use picket_image::messages::network::{FileRequest, TakeRequests};
use picket_policy::ZoneId;
use picket_trust::files::TEXT_LIMIT;
use rustix::io::Errno;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use super::content::{Content, Form};
use super::requests::Wish;
use super::{Mounted, Refusal};

/// How many of a zone's requests are read at once.
const AT_ONCE: usize = 4;

impl Mounted {
    /// Takes the requests of a zone that may write the workspace.
    pub fn take_requests(self: &Arc<Self>, zone: ZoneId, link: &Link) {
        let (mounted, own_link, turns) = (self.clone(), link.clone(), Arc::new(Semaphore::new(AT_ONCE)));
        link.add_acceptor(move |FileRequest::Workspace, stream| {
            let (mounted, link, turns) = (mounted.clone(), own_link.clone(), turns.clone());
            tokio::spawn(async move {
                tokio::select! {
                    _ = async { (turns.acquire().await, mounted.answer(zone, stream).await) } => {}
                    _ = link.closed() => {}
                }
            });
        });
        link.notify(TakeRequests {});
    }

    async fn answer(&self, zone: ZoneId, mut stream: Stream) -> Option<()> {
        let mut bytes = Vec::new();
        let length = (&mut stream).take(TEXT_LIMIT).read_to_end(&mut bytes).await.ok()?;
        let (path, wish) = parse(&bytes).filter(|_| (length as u64) < TEXT_LIMIT)?;
        let errno = match self.request(zone, &path, wish).await {
            Ok(()) => 0,
            // With no answer, the program reports the cover's own refusal.
            Err(Refusal::Covered) => return None,
            Err(Refusal::Io(error)) => linux_errno(&error),
            Err(refusal) => {
                self.state.lock().note(refusal.to_string());
                1
            }
        };
        stream.write_all(&[errno]).await.ok()
    }
}

/// The zone is Linux, whatever the host is.
fn linux_errno(error: &std::io::Error) -> u8 {
    match Errno::from_io_error(error) {
        Some(Errno::NOENT) => 2,
        Some(Errno::EXIST) => 17,
        Some(Errno::NOSPC) => 28,
        Some(Errno::NOTEMPTY) => 39,
        _ => 5,
    }
}

fn parse(bytes: &[u8]) -> Option<(PathBuf, Wish)> {
    let mut fields = bytes.splitn(4, |byte| *byte == 0);
    let (action, path, detail, content) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    let to_path =
        |bytes| Some(PathBuf::from(OsStr::from_bytes(bytes))).filter(|path| path.is_absolute() && bytes.len() < 4096);
    let wish = match (action, detail) {
        (b"write", b"plain") => Wish::Write(Content { form: Form::Plain, bytes: content.to_vec() }),
        (b"write", b"executable") => Wish::Write(Content { form: Form::Executable, bytes: content.to_vec() }),
        (b"link", target) => Wish::Write(Content { form: Form::Link, bytes: target.to_vec() }),
        (b"replace", _) => Wish::Replace,
        (b"remove", _) => Wish::Remove,
        (b"move", to) => Wish::Move(to_path(to)?),
        (b"make-folder", _) => Wish::MakeFolder,
        (b"remove-folder", _) => Wish::RemoveFolder,
        _ => return None,
    };
    Some((to_path(path)?, wish))
}
