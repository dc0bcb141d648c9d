//! Time, for a fabric that has something waiting.

use std::time::{Duration, Instant};

use crate::Alarm;

pub const SOON: Duration = Duration::from_micros(500);
const TICK: Duration = Duration::from_millis(100);

/// Patience is counted in ticks, one at most for each look, so a rank that was itself stopped loses none.
pub struct Clock {
    longest_pause: Duration,
    ticked: Instant,
    moved: Instant,
    /// Since anything last happened.
    pub quiet_ticks: u32,
}

impl Clock {
    /// A carrier that cannot wake a sleeper is polled often, however long nothing has happened.
    pub fn new(can_wake: bool) -> Self {
        Self {
            longest_pause: if can_wake { TICK } else { 2 * SOON },
            ticked: Instant::now(),
            moved: Instant::now(),
            quiet_ticks: 0,
        }
    }

    /// Says whether a tick has passed. Given an alarm, asks for another poll: the later, the longer nothing
    /// has happened.
    pub fn look(&mut self, has_moved: bool, alarm: Option<&Alarm>) -> bool {
        let now = Instant::now();
        if has_moved {
            (self.moved, self.quiet_ticks) = (now, 0);
        }
        if let Some(alarm) = alarm {
            alarm.within(((now - self.moved) / 2).clamp(SOON, self.longest_pause));
        }
        let has_ticked = now - self.ticked >= TICK;
        if has_ticked {
            self.ticked = now;
            self.quiet_ticks += 1;
        }
        has_ticked
    }
}
