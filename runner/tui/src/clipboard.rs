//! Images from the desktop's clipboard. A terminal pastes only text, so they come from the desktop's own program.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use picket_agent::resources::{IMAGE_LIMIT, ImageError, Picture};
use picket_models::ImageContent;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::transcript::digest;

const PATIENCE: Duration = Duration::from_secs(5);
/// So many images stay, for messages that come back from the history or the queue.
const KEPT: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum ClipboardError {
    #[error("there is no desktop here, and so no clipboard to read. Name the image's file in your message")]
    NoDesktop,
    #[error("cannot run {program} to read the clipboard: {cause}. Install it")]
    NoProgram { program: &'static str, cause: io::Error },
    #[error("the clipboard holds no image")]
    NoImage,
    #[error("cannot paste that: {0}")]
    Unfit(#[from] ImageError),
}

/// `programs` is a `PATH` in which no zone can write.
pub async fn image(programs: OsString) -> Result<ImageContent, ClipboardError> {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let (program, arguments): (_, &[&str]) = match () {
        () if cfg!(target_os = "macos") => ("pngpaste", &["-"]),
        () if is_set("WAYLAND_DISPLAY") => ("wl-paste", &["--type", "image"]),
        () if is_set("DISPLAY") => ("xclip", &["-selection", "clipboard", "-target", "image/png", "-out"]),
        () => return Err(ClipboardError::NoDesktop),
    };
    let mut command = Command::new(program);
    command.args(arguments).env("PATH", programs).current_dir("/").kill_on_drop(true);
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = child.map_err(|cause| ClipboardError::NoProgram { program, cause })?;
    let (mut output, mut bytes) =
        (child.stdout.take().ok_or(ClipboardError::NoImage)?.take(IMAGE_LIMIT + 1), Vec::new());
    match tokio::time::timeout(PATIENCE, output.read_to_end(&mut bytes)).await {
        Ok(Ok(_)) if Picture::is_one(&bytes) => Ok(Picture::prepare(bytes, None).await?.image),
        _ => Err(ClipboardError::NoImage),
    }
}

/// The images that markers in a message stand for.
#[derive(Default)]
pub struct Pasted {
    images: VecDeque<(String, ImageContent)>,
}

impl Pasted {
    /// Gives the image's marker. It follows from the content, so one in an old message never names another image.
    pub fn add(&mut self, image: ImageContent) -> String {
        let marker = format!("[image {:06x}]", digest(&image) >> 40);
        self.images.retain(|(known, _)| *known != marker);
        self.images.push_back((marker.clone(), image));
        self.images.drain(..self.images.len().saturating_sub(KEPT));
        marker
    }

    pub fn named_in(&self, text: &str) -> Vec<ImageContent> {
        self.images.iter().filter(|(marker, _)| text.contains(marker)).map(|(_, image)| image.clone()).collect()
    }
}
