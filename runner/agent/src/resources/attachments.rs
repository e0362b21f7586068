//! `@file` arguments.

use std::path::PathBuf;

use picket_models::ImageContent;
use picket_trust::audit::Event;
use picket_trust::files::{FileError, TEXT_LIMIT, decode, normalize};
use sha2::{Digest, Sha256};

use super::system_prompt::escape;
use super::{IMAGE_LIMIT, Picture, ResourceError};
use crate::host_files::{HostFiles, unix_lines};

/// What goes before the first prompt, and with it.
#[derive(Debug, Default)]
pub struct Attachments {
    pub text: String,
    pub images: Vec<ImageContent>,
    /// One for each file, to be written before it is sent.
    pub records: Vec<Event>,
}

/// Reads the files at the absolute `paths`. Images are scaled later, to the limits of the model that gets them.
pub async fn attach(files: &HostFiles, paths: &[PathBuf]) -> Result<Attachments, ResourceError> {
    let mut attached = Attachments::default();
    for path in paths {
        let missing = || ResourceError::Missing { flag: "an @ argument", path: path.clone() };
        let bytes = files.read(path, IMAGE_LIMIT)?.ok_or_else(missing)?;
        attached.records.push(Event::FileSent {
            path: normalize(path).to_string_lossy().into_owned(),
            digest: hex::encode(Sha256::digest(&bytes)),
            bytes: bytes.len() as u64,
        });
        let body = if Picture::is_one(&bytes) {
            let picture = Picture::prepare(bytes, None).await;
            let Picture { image, .. } = picture.map_err(|cause| ResourceError::Image { path: path.clone(), cause })?;
            attached.images.push(image);
            String::new()
        } else if bytes.len() as u64 > TEXT_LIMIT {
            return Err(FileError::TooLarge { path: path.clone(), limit: TEXT_LIMIT }.into());
        } else {
            format!("\n{}\n", unix_lines(&decode(&bytes)))
        };
        attached.text += &format!("<file name=\"{}\">{body}</file>\n", escape(&path.to_string_lossy()));
    }
    Ok(attached)
}
