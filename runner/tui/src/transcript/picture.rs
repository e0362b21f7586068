//! Images as coloured half blocks, two pixels to a cell. Only decoded pixels reach the terminal.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::{DynamicImage, ImageReader, Limits};
use picket_models::{Content, ImageContent};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::{Context, PANEL_EDGES};
use crate::lines::{self, Lines};
use crate::theme::Token;

const MOST_ROWS: u32 = 24;
/// Further images of one message, and those that take more memory to decode, are only named.
const MOST_DRAWN: usize = 8;
const MOST_MEMORY: u64 = 64 << 20;
/// No image is drawn wider, so none is kept wider.
const MOST_COLUMNS: u32 = 200;
const KEPT: usize = 256;

/// The size and a small copy of each image that was decoded, by its digest.
#[derive(Default)]
pub struct Thumbnails(HashMap<u64, Option<Thumbnail>>);

type Thumbnail = ((u32, u32), DynamicImage);

impl Thumbnails {
    fn of(&mut self, image: &ImageContent) -> Option<&Thumbnail> {
        if self.0.len() >= KEPT {
            self.0.clear();
        }
        let shrink = |whole: DynamicImage| {
            let (width, height) = (whole.width(), whole.height());
            ((width, height), whole.thumbnail(width.min(MOST_COLUMNS), height.min(2 * MOST_ROWS)))
        };
        self.0.entry(digest(image)).or_insert_with(|| decode(image).map(shrink)).as_ref()
    }
}

pub fn digest(image: &ImageContent) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(&image.data)
}

/// An image that may yet change is only named.
pub(super) fn images(blocks: &[Content], is_final: bool, context: &mut Context) -> Lines {
    let images = blocks.iter().filter_map(|block| if let Content::Image(image) = block { Some(image) } else { None });
    let (mut shown, room) = (Lines::new(), context.width.saturating_sub(PANEL_EDGES));
    for (index, image) in images.enumerate() {
        let mut size = String::new();
        if let Some(columns) = context.image_columns.filter(|_| is_final && index < MOST_DRAWN)
            && let Some(((width, height), pixels)) = context.thumbnails.of(image)
        {
            size = format!(", {width}x{height}");
            shown.extend(draw(pixels, columns.min(room) as u32));
        }
        shown.push(lines::span(&format!("[{:.40}{size}]", image.mime_type), context.theme.fg(Token::Dim)).into());
    }
    shown
}

fn decode(image: &ImageContent) -> Option<DynamicImage> {
    let mut reader = ImageReader::new(Cursor::new(STANDARD.decode(&image.data).ok()?)).with_guessed_format().ok()?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MOST_MEMORY);
    reader.limits(limits);
    reader.decode().ok().filter(|pixels| pixels.width() > 0 && pixels.height() > 0)
}

fn draw(image: &DynamicImage, columns: u32) -> Lines {
    let pixels = image.thumbnail(columns.clamp(1, image.width()), image.height().min(2 * MOST_ROWS)).to_rgba8();
    let color = |x, y| {
        let [red, green, blue, alpha] = pixels.get_pixel_checked(x, y)?.0;
        (alpha >= 128).then_some(Color::Rgb(red, green, blue))
    };
    let cell = |x, y| match (color(x, y), color(x, y + 1)) {
        (None, None) => Span::raw(" "),
        (None, fg) => Span::styled("▄", Style { fg, ..Style::new() }),
        (fg, bg) => Span::styled("▀", Style { fg, bg, ..Style::new() }),
    };
    (0..pixels.height()).step_by(2).map(|y| (0..pixels.width()).map(|x| cell(x, y)).collect::<Line>()).collect()
}
