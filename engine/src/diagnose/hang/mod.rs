//! A rank's part in proving that its job is stuck, and in showing what it waits for. `weft_watch` has the proof.
//!
//! A thread of its own does the work, and takes no lane's lock until some wait has lasted a second. The program's
//! threads only sign in and out when they sleep.

mod inquiry;
mod look;
mod relay;
mod sleepers;
mod stack;
#[cfg(test)]
mod tests;
mod threads;
mod watcher;
mod wording;

use std::sync::OnceLock;

pub(crate) use self::inquiry::{Note, note};
pub(crate) use self::relay::{Mailbox, meet_to_leave};
pub(crate) use self::sleepers::{WaitId, enlist_helper, lie_down};
pub(crate) use self::watcher::{start, stop};
use crate::Window;

/// What only the layer that holds a C program's handles knows.
pub struct Interface {
    /// Whether any thread may call MPI.
    pub is_threaded: fn() -> bool,
    /// What to call the window, the file or the named communicator that has this context.
    pub name_of: fn(u64) -> Option<String>,
    pub visit_windows: fn(Visitor),
}

pub type Visitor<'a> = &'a mut dyn FnMut(&Window);

static INTERFACE: OnceLock<Interface> = OnceLock::new();

/// Without this call, the program is taken to be in Rust, and any of its threads to use MPI.
pub fn introduce(interface: Interface) {
    INTERFACE.get_or_init(|| interface);
}
