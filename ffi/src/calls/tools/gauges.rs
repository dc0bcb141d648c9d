//! Performance variables: the engine's gauges, which are always running and cannot be written.

use super::{Label, refuse};
use crate::argument::{Handles, Number, Numbers};
use crate::failure::{Outcome, lock};
use crate::{Abi, Arg, Calls, runtime};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;
use weft::{GAUGES, Gauge};

/// A tool's gauges, by handle.
type Watched = BTreeMap<isize, &'static Gauge>;

static SESSIONS: Mutex<BTreeMap<isize, Watched>> = Mutex::new(BTreeMap::new());

/// `MPI_T_PVAR_ALL_HANDLES`, in both ABIs.
pub const ALL_HANDLES: isize = 1;

fn fresh_handle() -> isize {
    static NEXT: AtomicIsize = AtomicIsize::new(ALL_HANDLES + 1);
    NEXT.fetch_add(1, Relaxed)
}

impl<A: Abi> Calls<A> {
    pub fn t_pvar_get_num() -> Outcome<usize> {
        Self::if_ready(GAUGES.len())
    }

    pub fn t_pvar_get_index(name: Arg<&[u8]>, class: Arg<i32>) -> Outcome<usize> {
        Self::index_of(
            GAUGES.iter().filter(|_| class.value == A::T_PVAR_CLASS_LEVEL).map(|gauge| gauge.name),
            name,
        )
    }

    pub fn t_pvar_get_info(
        index: Arg<i32>,
        name: Label,
        verbosity: Numbers,
        class: Numbers,
        datatype: Handles<A>,
        enumeration: Numbers,
        meaning: Label,
        bind: Numbers,
        readonly: Numbers,
        continuous: Numbers,
        atomic: Numbers,
    ) -> Outcome {
        let gauge = Self::nth(GAUGES, index)?;
        verbosity.give(A::T_VERBOSITY_USER_DETAIL);
        class.give(A::T_PVAR_CLASS_LEVEL);
        datatype.give(A::UNSIGNED_LONG_LONG);
        enumeration.give(A::T_ENUM_NULL);
        bind.give(A::T_BIND_NO_OBJECT);
        readonly.give(true);
        continuous.give(true);
        atomic.give(false);
        name.give(gauge.name).and(meaning.give(gauge.meaning))
    }

    pub fn t_pvar_session_create() -> Outcome<isize> {
        let session = Self::if_ready(fresh_handle())?;
        lock(&SESSIONS).insert(session, Watched::new());
        Ok(session)
    }

    pub fn t_pvar_session_free(place: Number) -> Outcome {
        let session = place.get().value as isize;
        Self::watched(session, |_| ())?;
        lock(&SESSIONS).remove(&session);
        place.set(A::T_PVAR_SESSION_NULL.into());
        Ok(())
    }

    pub fn t_pvar_handle_alloc(
        session: isize,
        index: Arg<i32>,
        _object: Arg<*mut u8>,
    ) -> Outcome<(isize, usize)> {
        let (gauge, handle) = (Self::nth(GAUGES, index)?, fresh_handle());
        Self::watched(session, |watched| watched.insert(handle, gauge)).map(|_| (handle, 1))
    }

    pub fn t_pvar_handle_free(session: isize, place: Number) -> Outcome {
        let handle = place.get().value as isize;
        Self::gauge(session, handle)?;
        place.set(A::T_PVAR_HANDLE_NULL.into());
        Self::watched(session, |watched| _ = watched.remove(&handle))
    }

    /// Outside MPI's lifetime the rank holds nothing.
    pub fn t_pvar_read(session: isize, handle: isize) -> Outcome<usize> {
        let gauge = Self::gauge(session, handle)?;
        Ok(runtime::engine().map_or(0, |engine| engine.lanes().map(|each| (gauge.read)(&each.lock())).sum()))
    }

    pub fn t_pvar_start(session: isize, handle: isize) -> Outcome {
        Self::only_for_all(session, handle, A::T_ERR_PVAR_NO_STARTSTOP)
    }

    pub fn t_pvar_reset(session: isize, handle: isize) -> Outcome {
        Self::only_for_all(session, handle, A::T_ERR_PVAR_NO_WRITE)
    }

    pub fn t_pvar_write(session: isize, handle: isize, _: Arg<*mut u8>) -> Outcome {
        Self::gauge(session, handle).and(refuse(A::T_ERR_PVAR_NO_WRITE))
    }

    /// A call on all handles passes over those that cannot do what it asks.
    fn only_for_all(session: isize, handle: isize, code: i32) -> Outcome {
        if handle == ALL_HANDLES {
            Self::watched(session, |_| ())
        } else {
            Self::gauge(session, handle).and(refuse(code))
        }
    }

    fn gauge(session: isize, handle: isize) -> Outcome<&'static Gauge> {
        let gauge = Self::watched(session, |watched| watched.get(&handle).copied())?;
        gauge.map_or_else(|| refuse(A::T_ERR_INVALID_HANDLE), Ok)
    }

    fn watched<T>(session: isize, action: impl FnOnce(&mut Watched) -> T) -> Outcome<T> {
        Self::if_ready(())?;
        lock(&SESSIONS).get_mut(&session).map(action).map_or_else(|| refuse(A::T_ERR_INVALID_SESSION), Ok)
    }
}
