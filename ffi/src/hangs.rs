//! What the engine must know of a C program to prove and describe a hang.

use crate::communicator::Communicator;
use crate::datatypes::Labels;
use crate::failure::{Failure, Outcome, lock};
use crate::file::OpenFile;
use crate::registry::Object;
use crate::window::Win;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use weft::Class;
use weft::diagnose::hang::{self, Interface, Visitor};

static IS_THREADED: AtomicBool = AtomicBool::new(false);

/// Comes before each use of MPI begins. `is_threaded` says whether any thread may call it.
pub(crate) fn introduce(is_threaded: bool) {
    IS_THREADED.fetch_or(is_threaded, SeqCst);
    hang::introduce(Interface { is_threaded: || IS_THREADED.load(SeqCst), name_of, visit_windows });
}

fn name_of(context: u64) -> Option<String> {
    let name = |labels: &Labels| {
        Some(String::from_utf8_lossy(&lock(&labels.name)).into_owned()).filter(|name| !name.is_empty())
    };
    let of_window = |win: &Win| {
        let is_it = win.window.comm().context() == context;
        is_it.then(|| name(&win.labels).map_or("a window".into(), |name| format!("window {name}")))
    };
    let of_file = |OpenFile { file, .. }: &OpenFile| {
        (file.comm().context() == context).then(|| format!("file {}", file.path().display()))
    };
    let of_comm = Communicator::with_context(context, |comm| name(&comm.labels)).flatten();
    of_comm.or_else(|| Win::table().find(of_window)).or_else(|| OpenFile::table().find(of_file))
}

fn visit_windows(visit: Visitor) {
    Win::table().find(|win| -> Option<()> {
        visit(&win.window);
        None
    });
}

/// An epoch that never ends may lose its operations.
pub(crate) fn require_no_lock() -> Outcome {
    // A session's windows outlive `MPI_Finalize`.
    let locked = Win::table().find(|win| win.window.locked_ranks().next());
    locked.filter(|_| crate::runtime::if_running().is_none()).map_or(Ok(()), |rank| {
        let text = format_args!("rank {rank} is still locked in a window: call MPI_Win_unlock first");
        Err(Failure::new(Class::RmaSync, text))
    })
}
