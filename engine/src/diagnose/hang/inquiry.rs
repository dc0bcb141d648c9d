//! Finds out what a waiting thread wants, by waking it and noting what it looks at.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::request::State;
use crate::{Lane, Rank};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Note {
    /// The bits of a request.
    Request(u32),
    Probe {
        context: u64,
        source: i32,
        tag: i32,
    },
    /// A collective call waits on shared memory, for this rank if that is known.
    Member {
        context: u64,
        rank: Option<Rank>,
    },
    /// The words stand before and after the rank.
    Other {
        context: u64,
        rank: Option<Rank>,
        words: [&'static str; 2],
    },
    /// The notes up to [`Note::Outside`] are those of the task behind this request.
    Inside(u32),
    Outside,
}

/// Each note, after the request of the task that made it. The thread's own come first.
pub(super) type Notes = BTreeSet<(Option<u32>, Note)>;

static IS_OPEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    static NOTES: RefCell<(Option<u32>, Notes)> = const { RefCell::new((None, Notes::new())) };
}

#[inline(always)]
pub(crate) fn note(what: impl FnOnce() -> Note) {
    if IS_OPEN.load(Relaxed) {
        keep(what());
    }
}

#[cold]
#[inline(never)]
fn keep(note: Note) {
    // A thread that is exiting may still call MPI.
    _ = NOTES.try_with(|notes| match (note, &mut *notes.borrow_mut()) {
        (Note::Inside(request), (task, _)) => *task = Some(request),
        (Note::Outside, (task, _)) => *task = None,
        (_, (task, notes)) => _ = notes.insert((*task, note)),
    });
}

/// What this thread has noted since the last call.
pub(super) fn take_notes() -> Notes {
    NOTES.try_with(|notes| notes.take().1).unwrap_or_default()
}

pub(super) fn is_open() -> bool {
    IS_OPEN.load(SeqCst)
}

pub(super) fn set_open(is_open: bool) {
    IS_OPEN.store(is_open, SeqCst);
}

/// The quick way of reaping a request makes no note, and this closes it to those that are pending.
pub(super) fn mark_pending(lane: &mut Lane) {
    let requests = &mut lane.protocol.requests;
    for index in Vec::from_iter(requests.indexes()) {
        if requests.slot(index).state != State::Done {
            requests.extra(index);
        }
    }
}
