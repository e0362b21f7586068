//! The terminal interface: its parts alone, then the real binary in a pseudo-terminal.

mod calls;
mod commands;
mod conversation;
mod examples;
mod export;
mod extensions;
mod first_run;
mod notices;
mod pointer;
mod reading;
mod rendering;
mod resources;
mod rest;
mod security;
mod sessions;
mod terminals;

use crate::support::terminal::Terminal;

/// A narrow terminal and a wide one.
const WIDTHS: [u16; 2] = [40, 120];

/// A screen's text without its frames and blanks, so that it reads alike wherever its lines wrap.
fn squeezed(text: &str) -> String {
    text.chars().filter(|character| !character.is_whitespace() && !"║▎▌".contains(*character)).collect()
}

/// Waits until `text` shows, wherever its lines wrap.
#[track_caller]
fn shows(terminal: &Terminal, text: &str) -> String {
    terminal.wait_until(text, |screen| squeezed(screen).contains(&squeezed(text)))
}

/// [`shows`], once the run has ended.
#[track_caller]
fn idle(terminal: &Terminal, text: &str) -> String {
    terminal.wait_until(text, |screen| squeezed(screen).contains(&squeezed(text)) && !screen.contains("aborts"))
}

/// A PNG whose upper half is red and whose lower half is blue.
fn flag() -> Vec<u8> {
    let pixels = image::RgbImage::from_fn(200, 20, |_, y| image::Rgb(if y < 10 { [255, 0, 0] } else { [0, 0, 255] }));
    let mut png = std::io::Cursor::new(Vec::new());
    pixels.write_to(&mut png, image::ImageFormat::Png).unwrap();
    png.into_inner()
}
