//! What of the conversation goes to the terminal's own scrollback: as it passes in regular mode, and the rest on exit.

use super::{Content, Context, Place, Transcript};
use crate::lines::{self, Lines};

impl Transcript {
    /// In an item that is laid out differently now, the place that is as far through it.
    pub(super) fn printed_to(&mut self, context: &mut Context) -> Place {
        let ((index, line), length) = self.printed;
        let item = self.items.get_mut(index).filter(|_| line > 0);
        (index, item.map_or(0, |item| line * item.lines(self.epoch, context).len() / length.max(1)))
    }

    /// The lines that have left the top of the view and will change no more.
    pub fn take_passed(&mut self, context: &mut Context) -> Lines {
        let first = self.printed.0.0;
        let unsettled = (first..self.items.len()).find(|at| self.items[*at].is_under_way() || self.items[*at].asking);
        let end = unsettled.map_or(self.top, |index| self.top.min((index, 0)));
        if self.is_following() && end > self.printed_to(context) { self.take_until(end, context) } else { Lines::new() }
    }

    /// All that is left. A run in which nothing was said leaves nothing.
    pub fn unprinted(&mut self, context: &mut Context) -> Lines {
        if !self.items.iter().any(|item| matches!(item.content, Content::Message { .. })) {
            return Lines::new();
        }
        self.printed.0 = self.printed.0.max((1, 0));
        self.take_until((self.items.len(), 0), context)
    }

    fn take_until(&mut self, end: Place, context: &mut Context) -> Lines {
        let (start, width, mut taken) = (self.printed_to(context), context.width, Lines::new());
        for (index, item) in self.items.iter_mut().enumerate().take(end.0 + 1).skip(start.0) {
            let lines = item.lines(self.epoch, context).iter().enumerate();
            let due = lines.filter(|(line, _)| (start..end).contains(&(index, *line)));
            taken.extend(due.map(|(_, line)| lines::clip(line.clone(), width)));
        }
        self.printed = (end, self.items.get_mut(end.0).map_or(0, |item| item.lines(self.epoch, context).len()));
        taken
    }
}
