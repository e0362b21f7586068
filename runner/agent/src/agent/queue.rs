//! Messages that wait for their place in the transcript.

use std::collections::VecDeque;
use std::sync::Arc;

use picket_models::Message;
use tokio_util::sync::CancellationToken;

use super::{Agent, AgentError, Delivery, Result};
use crate::events::{Event, Queued};
use crate::settings::QueueMode;

/// A zone can queue messages, so their number has a limit.
const WAITING_LIMIT: usize = 10_000;

#[derive(Default)]
pub(super) struct Queues {
    steering: VecDeque<Arc<Message>>,
    follow_up: VecDeque<Arc<Message>>,
    /// The user's messages among those, until each is in the transcript.
    shown: Queued,
    /// To go with the next prompt.
    pub next_turn: Vec<Arc<Message>>,
    /// Extensions' messages that came during a turn. They wait for its end, so that none parts a call from its result.
    pub after_turn: Vec<Arc<Message>>,
    /// Results of `!` lines that came during a run.
    pub after_run: Vec<Arc<Message>>,
    /// Cancelled once the latest input has been admitted or refused.
    pub latest_input: Option<CancellationToken>,
}

impl Queues {
    pub fn require_room(&self) -> Result<()> {
        let waiting = self.steering.len() + self.follow_up.len() + self.next_turn.len() + self.after_turn.len();
        if waiting < WAITING_LIMIT { Ok(()) } else { Err(AgentError::QueueFull(waiting)) }
    }

    fn of(&mut self, delivery: Delivery) -> (&mut VecDeque<Arc<Message>>, &mut Vec<String>) {
        match delivery {
            Delivery::Steer => (&mut self.steering, &mut self.shown.steering),
            Delivery::FollowUp => (&mut self.follow_up, &mut self.shown.follow_up),
        }
    }
}

fn user_text(message: &Message) -> Option<String> {
    match message {
        Message::User(user) => Some(user.content.text().into_owned()),
        _ => None,
    }
}

impl Agent {
    pub fn queued(&self) -> Queued {
        self.0.queues.lock().shown.clone()
    }

    pub fn pending_message_count(&self) -> usize {
        let shown = &self.0.queues.lock().shown;
        shown.steering.len() + shown.follow_up.len()
    }

    /// Empties both queues, and gives back what the user had put in them.
    pub fn clear_queue(&self) -> Queued {
        let removed = {
            let mut queues = self.0.queues.lock();
            queues.steering.clear();
            queues.follow_up.clear();
            std::mem::take(&mut queues.shown)
        };
        self.emit(Event::QueueUpdate(Queued::default()));
        removed
    }

    pub(super) fn push(&self, delivery: Delivery, message: Message) -> Result<()> {
        let shown = {
            let mut queues = self.0.queues.lock();
            queues.require_room()?;
            let text = user_text(&message);
            let (queue, texts) = queues.of(delivery);
            queue.push_back(Arc::new(message));
            text.map(|text| texts.push(text)).map(|()| queues.shown.clone())
        };
        if let Some(shown) = shown {
            self.emit(Event::QueueUpdate(shown));
        }
        Ok(())
    }

    /// Takes what is due from a queue: one message or all, as the settings say.
    pub(super) fn take(&self, delivery: Delivery) -> Vec<Arc<Message>> {
        let most = self.taken_at_once(delivery);
        let mut queues = self.0.queues.lock();
        let (queue, _) = queues.of(delivery);
        queue.drain(..most.min(queue.len())).collect()
    }

    /// What the next turn would begin with.
    pub(super) fn peek(&self) -> Vec<Arc<Message>> {
        let delivery = if self.0.queues.lock().steering.is_empty() { Delivery::FollowUp } else { Delivery::Steer };
        let most = self.taken_at_once(delivery);
        let mut queues = self.0.queues.lock();
        let due: Vec<_> = queues.of(delivery).0.iter().take(most).cloned().collect();
        [&due[..], &queues.after_turn].concat()
    }

    pub(super) fn has_queued(&self) -> bool {
        let queues = self.0.queues.lock();
        !queues.steering.is_empty() || !queues.follow_up.is_empty()
    }

    /// Stops showing a message as queued, if it was.
    pub(super) fn delivered(&self, message: &Message) {
        let Some(text) = user_text(message) else { return };
        let shown = {
            let Queued { steering, follow_up } = &mut self.0.queues.lock().shown;
            let remove = |texts: &mut Vec<String>| Some(texts.remove(texts.iter().position(|shown| *shown == text)?));
            let removed = remove(steering).or_else(|| remove(follow_up));
            removed.map(|_| Queued { steering: steering.clone(), follow_up: follow_up.clone() })
        };
        if let Some(shown) = shown {
            self.emit(Event::QueueUpdate(shown));
        }
    }

    fn taken_at_once(&self, delivery: Delivery) -> usize {
        let settings = self.settings();
        let mode = if delivery == Delivery::Steer { settings.steering_mode } else { settings.follow_up_mode };
        if mode == QueueMode::All { usize::MAX } else { 1 }
    }
}
