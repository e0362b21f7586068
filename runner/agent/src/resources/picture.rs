//! Images for a model, scaled down to what providers accept.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use picket_models::{Extra, ImageContent};

/// The largest image file that is read.
pub const IMAGE_LIMIT: u64 = 32 << 20;
const MAX_SIDE: u32 = 2000;
/// In base64 this is under the 5 MB that the strictest provider takes.
const MAX_BYTES: usize = 3 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("the image is larger than the limit of {} MiB", IMAGE_LIMIT >> 20)]
    TooLarge,
    #[error("it is not a whole PNG, JPEG, GIF or WebP image ({0})")]
    Unreadable(#[from] image::ImageError),
    #[error("the image could not be processed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

pub struct Picture {
    pub image: ImageContent,
    /// Says how the image was scaled, if it was.
    pub note: Option<String>,
}

impl Picture {
    /// Whether a file that starts with `bytes` is an image of a supported kind.
    pub fn is_one(bytes: &[u8]) -> bool {
        use ImageFormat::{Gif, Jpeg, Png, WebP};
        matches!(image::guess_format(bytes), Ok(Gif | Jpeg | Png | WebP))
    }

    pub async fn prepare(bytes: Vec<u8>, resize: bool) -> Result<Self, ImageError> {
        if bytes.len() as u64 > IMAGE_LIMIT {
            return Err(ImageError::TooLarge);
        }
        Ok(tokio::task::spawn_blocking(move || Self::fit(&bytes, resize)).await??)
    }

    fn fit(bytes: &[u8], resize: bool) -> image::ImageResult<Self> {
        let format = image::guess_format(bytes)?;
        let reader = || ImageReader::with_format(Cursor::new(bytes), format);
        let (width, height) = reader().into_dimensions()?;
        if !resize || (width.max(height) <= MAX_SIDE && bytes.len() <= MAX_BYTES) {
            return Ok(Self::encoded(bytes, format, None));
        }
        // `decode` refuses an image that would take more than 512 MiB.
        let mut original = reader().decode()?;
        original.apply_orientation(reader().into_decoder()?.orientation()?);
        let mut side = width.max(height).min(MAX_SIDE);
        let mut format = if format == ImageFormat::Jpeg { format } else { ImageFormat::Png };
        loop {
            let scaled = original.thumbnail(side, side);
            let scaled = if format == ImageFormat::Jpeg { DynamicImage::from(scaled.into_rgb8()) } else { scaled };
            let mut encoded = Cursor::new(Vec::new());
            scaled.write_to(&mut encoded, format)?;
            if encoded.get_ref().len() <= MAX_BYTES {
                let (from, to) = ((original.width(), original.height()), (scaled.width(), scaled.height()));
                let note = format!("It is {}x{} pixels, shown at {}x{}.", from.0, from.1, to.0, to.1);
                return Ok(Self::encoded(encoded.get_ref(), format, Some(note)));
            }
            match format {
                ImageFormat::Jpeg => side = side * 3 / 4,
                _ => format = ImageFormat::Jpeg,
            }
        }
    }

    fn encoded(bytes: &[u8], format: ImageFormat, note: Option<String>) -> Self {
        let (data, mime_type) = (STANDARD.encode(bytes), format.to_mime_type().to_owned());
        Self { image: ImageContent { data, mime_type, extra: Extra::new() }, note }
    }
}
