//! Spreads the folders of a walk over the machine's cores.

use std::num::NonZero;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::thread;

pub(crate) struct Spread {
    /// How many further threads may work now.
    spare: AtomicIsize,
}

impl Spread {
    pub fn new() -> Self {
        Self {
            spare: AtomicIsize::new(thread::available_parallelism().map_or(1, NonZero::get).min(8).cast_signed() - 1),
        }
    }

    /// Whenever a core is free, half of what is left goes to it.
    pub fn each<T: Send, E: Send>(
        &self,
        mut items: &mut [T],
        work: &(impl Fn(&mut T) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        while items.len() > 1 {
            if self.spare.try_update(Relaxed, Relaxed, |spare| (spare > 0).then(|| spare - 1)).is_ok() {
                let (own, others) = items.split_at_mut(items.len() / 2);
                return thread::scope(|scope| {
                    let helper = scope.spawn(|| (self.each(others, work), self.spare.fetch_add(1, Relaxed)).0);
                    let outcome = self.each(own, work);
                    self.spare.fetch_add(1, Relaxed);
                    let helped = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                    self.spare.fetch_sub(1, Relaxed);
                    outcome.and(helped)
                });
            }
            items.split_off_first_mut().map(work).transpose()?;
        }
        items.iter_mut().try_for_each(work)
    }
}
