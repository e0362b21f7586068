//! Images as coloured half blocks, two pixels to a cell, marked for a terminal that can do better. Only
//! decoded pixels reach the terminal.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Cursor;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::{DynamicImage, ImageFormat, ImageReader, Limits};
use picket_models::{Content, ImageContent};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::{Context, PANEL_EDGES};
use crate::lines::{self, Lines};
use crate::marks::{Mark, Picture};
use crate::theme::Token;

const MOST_ROWS: u32 = 24;
/// Further images of one message, and those that take more memory to decode, are only named.
const MOST_DRAWN: usize = 8;
const MOST_MEMORY: u64 = 64 << 20;
/// No image is drawn wider, so none is kept wider.
const MOST_COLUMNS: u32 = 200;
const KEPT: usize = 256;
/// The most pixels that a terminal is sent, across and down, and how many such copies are kept.
const SHARP: (u32, u32) = (1_200, 960);
const KEPT_SHARP: usize = 16;

/// The size and a small copy of each image that was decoded, by its digest.
#[derive(Default)]
pub struct Thumbnails {
    small: HashMap<u64, Option<Thumbnail>>,
    /// As PNG.
    sharp: HashMap<u64, Option<Arc<[u8]>>>,
}

type Thumbnail = ((u32, u32), DynamicImage);

impl Thumbnails {
    fn of(&mut self, image: &ImageContent) -> Option<&Thumbnail> {
        if self.small.len() >= KEPT {
            self.small.clear();
        }
        let shrink = |whole: DynamicImage| {
            let (width, height) = (whole.width(), whole.height());
            ((width, height), whole.thumbnail(width.min(MOST_COLUMNS), height.min(2 * MOST_ROWS)))
        };
        self.small.entry(digest(image)).or_insert_with(|| decode(image).map(shrink)).as_ref()
    }

    /// The file itself never reaches the terminal's decoders.
    fn sharp(&mut self, image: &ImageContent) -> Option<Arc<[u8]>> {
        if self.sharp.len() >= KEPT_SHARP {
            self.sharp.clear();
        }
        let encode = || {
            let (whole, mut png) = (decode(image)?, Cursor::new(Vec::new()));
            let pixels = whole.thumbnail(whole.width().min(SHARP.0), whole.height().min(SHARP.1)).to_rgba8();
            pixels.write_to(&mut png, ImageFormat::Png).ok()?;
            Some(png.into_inner().into())
        };
        self.sharp.entry(digest(image)).or_insert_with(encode).clone()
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
            let mut blocks = draw(pixels, columns.min(room) as u32);
            if let Some(png) = context.abilities.protocol.and_then(|_| context.thumbnails.sharp(image)) {
                let (columns, rows) = (blocks.first().map_or(0, Line::width) as u16, blocks.len() as u16);
                let id = (digest(image) as u32).max(1);
                let mark = context.marks.add(Mark::Picture(Picture { id, columns, rows, png }));
                blocks.iter_mut().for_each(|row| row.style = mark);
            }
            shown.extend(blocks);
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
