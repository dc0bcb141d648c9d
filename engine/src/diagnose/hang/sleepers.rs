//! The program's threads that sleep in MPI.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::thread::{Pid, gettid};

use super::inquiry::{self, Notes};
use super::stack::Stack;
use crate::runtime::Bell;

/// Tells one wait from the next, however often it sleeps. The default is that of a wait that has not slept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WaitId(u32);

#[derive(Clone)]
pub(super) struct Sleeper {
    pub wait: WaitId,
    pub thread: Pid,
    pub pthread: libc::pthread_t,
    pub is_helper: bool,
    bell: Arc<Bell>,
    /// The last call to wake up that it has heard, and has looked at its condition since.
    round: u32,
    /// Empty unless an inquiry is open.
    pub notes: Notes,
    pub stack: Stack,
}

struct Room {
    sleepers: Vec<Sleeper>,
    /// Rung for the next thread that comes.
    listener: Option<Arc<Bell>>,
}

static ROOM: Mutex<Room> = Mutex::new(Room { sleepers: Vec::new(), listener: None });
static ARRIVAL: Condvar = Condvar::new();
static ROUND: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static ROUND_HEARD: Cell<u32> = const { Cell::new(0) };
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as the engine's, so that its waits do not pass for the program's.
pub(crate) fn enlist_helper() {
    IS_HELPER.set(true);
}

/// Lasts while its thread sleeps.
pub(crate) struct Asleep(WaitId);

/// For a thread that has found its condition false since it last woke, and that `bell` wakes.
pub(crate) fn lie_down(wait: &mut WaitId, bell: &Arc<Bell>) -> Asleep {
    static WAITS: AtomicU32 = AtomicU32::new(0);
    while *wait == WaitId::default() {
        *wait = WaitId(WAITS.fetch_add(1, Relaxed));
    }
    let (notes, stack) =
        (inquiry::take_notes(), if inquiry::is_open() { Stack::capture() } else { Stack::default() });
    let sleeper = Sleeper {
        wait: *wait,
        thread: gettid(),
        // SAFETY: it only returns a number.
        pthread: unsafe { libc::pthread_self() },
        is_helper: IS_HELPER.get(),
        bell: bell.clone(),
        round: ROUND_HEARD.get(),
        notes,
        stack,
    };
    let mut room = ROOM.lock();
    room.sleepers.push(sleeper);
    room.listener.take().inspect(|listener| listener.ring());
    ARRIVAL.notify_one();
    Asleep(*wait)
}

impl Drop for Asleep {
    fn drop(&mut self) {
        ROOM.lock().sleepers.retain(|sleeper| sleeper.wait != self.0);
        ROUND_HEARD.set(ROUND.load(SeqCst));
    }
}

/// The waits that sleep now. If there are none, `bell` will ring when one does.
pub(super) fn waits(bell: &Arc<Bell>) -> Vec<WaitId> {
    let mut room = ROOM.lock();
    room.listener = room.sleepers.is_empty().then(|| bell.clone());
    room.sleepers.iter().map(|sleeper| sleeper.wait).collect()
}

/// Has each thread that sleeps look at its condition again. Returns those that are back in the same wait, in
/// order, when all are or when the time is up; and whether all are.
pub(super) fn rouse(patience: Duration) -> (Vec<Sleeper>, bool) {
    let (mut room, deadline) = (ROOM.lock(), Instant::now() + patience);
    let round = ROUND.fetch_add(1, SeqCst).wrapping_add(1);
    let roused = Vec::from_iter(room.sleepers.iter().map(|sleeper| sleeper.wait));
    room.sleepers.iter().for_each(|sleeper| sleeper.bell.ring());
    let is_back = |sleeper: &&Sleeper| sleeper.round == round && roused.contains(&sleeper.wait);
    while room.sleepers.iter().filter(is_back).count() < roused.len()
        && !ARRIVAL.wait_until(&mut room, deadline).timed_out()
    {}
    let mut back = Vec::from_iter(room.sleepers.iter().filter(is_back).cloned());
    back.sort_by_key(|sleeper| sleeper.wait);
    let are_all_back = back.len() == roused.len();
    (back, are_all_back)
}
