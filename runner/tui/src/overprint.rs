//! The sequences for links and images. They go out after a frame's text, and only for what has changed.

use std::collections::HashSet;
use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crossterm::cursor::{MoveTo, RestorePosition, SavePosition};
use crossterm::queue;
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::layout::Rect;

use crate::abilities::Protocol;
use crate::marks::{Picture, Placed};

/// The most that Kitty takes in one sequence.
const CHUNK: usize = 4_096;
/// So many images stay in the terminal's memory.
const KEPT: usize = 32;

#[derive(Default)]
pub struct Overprint {
    shown: Vec<Placed>,
    /// The images that Kitty has.
    sent: HashSet<u32>,
}

impl Overprint {
    /// Takes all images off the screen and out of the terminal. The next frame's marks are then all new.
    pub fn clear(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.shown.clear();
        self.sent.drain().try_for_each(|id| write!(out, "\x1b_Ga=d,d=I,i={id},q=2\x1b\\"))
    }

    pub fn update(
        &mut self,
        wanted: Vec<Placed>,
        protocol: Option<Protocol>,
        out: &mut CrosstermBackend<impl Write>,
    ) -> io::Result<()> {
        if wanted == self.shown {
            return Ok(());
        }
        if self.sent.len() > KEPT {
            self.clear(out)?;
        }
        queue!(out, SavePosition)?;
        let before = std::mem::take(&mut self.shown);
        // A link, and an image of iTerm2's, went when the frame wrote over its cells.
        for gone in before.iter().filter(|placed| !wanted.contains(placed)) {
            if let Placed::Picture { picture: Picture { id, .. }, area } = gone
                && self.sent.contains(id)
            {
                write!(out, "\x1b_Ga=d,d=i,i={id},p={},q=2\x1b\\", area.y + 1)?;
            }
        }
        for new in wanted.iter().filter(|placed| !before.contains(placed)) {
            match (new, protocol) {
                (Placed::Link { url, row, cells }, _) => {
                    write!(out, "\x1b]8;;{url}\x1b\\")?;
                    out.draw(cells.iter().map(|(column, cell)| (*column, *row, cell)))?;
                    write!(out, "\x1b]8;;\x1b\\")?;
                }
                (Placed::Picture { picture, area }, Some(Protocol::Kitty)) => self.kitty(picture, *area, out)?,
                (Placed::Picture { picture, area }, Some(Protocol::Iterm2)) => iterm2(picture, *area, out)?,
                (Placed::Picture { .. }, None) => {}
            }
        }
        self.shown = wanted;
        queue!(out, RestorePosition)
    }

    /// `q=2` keeps the terminal from answering, which would come in as keys.
    fn kitty(&mut self, Picture { id, png, .. }: &Picture, area: Rect, out: &mut impl Write) -> io::Result<()> {
        if self.sent.insert(*id) {
            let text = STANDARD.encode(png);
            for (index, chunk) in text.as_bytes().chunks(CHUNK).enumerate() {
                let lead = if index == 0 { format!("a=t,f=100,i={id},") } else { String::new() };
                write!(out, "\x1b_G{lead}q=2,m={};", u8::from((index + 1) * CHUNK < text.len()))?;
                out.write_all(chunk)?;
                write!(out, "\x1b\\")?;
            }
        }
        queue!(out, MoveTo(area.x, area.y))?;
        write!(out, "\x1b_Ga=p,i={id},p={},c={},r={},C=1,q=2\x1b\\", area.y + 1, area.width, area.height)
    }
}

fn iterm2(Picture { png, .. }: &Picture, area: Rect, out: &mut impl Write) -> io::Result<()> {
    queue!(out, MoveTo(area.x, area.y))?;
    let (size, Rect { width, height, .. }) = (png.len(), area);
    write!(out, "\x1b]1337;File=inline=1;size={size};width={width};height={height}:{}\x07", STANDARD.encode(png))
}
