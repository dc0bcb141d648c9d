//! A communicator with what a C program attaches to it.

use crate::abi::Abi;
use crate::argument::Arg;
use crate::datatypes::Labels;
use crate::failure::{Failure, Outcome};
use crate::handlers::{Attached, Errhandler};
use crate::registry::{Object, object, refuse};
use crate::runtime;
use std::ops::Deref;
use std::sync::{Mutex, OnceLock};
use weft::{Class, Comm, PendingComm};

pub struct Communicator {
    comm: OnceLock<Comm>,
    /// For a duplicate from `MPI_Comm_idup`, which has a handle before it exists and is finished by its first use.
    pending: Mutex<Option<PendingComm>>,
    pub(crate) handle: i32,
    pub(crate) handler: Attached,
    pub(crate) labels: Labels,
    /// Whether it descends from a session's group, and not from `MPI_Init`'s communicators.
    pub(crate) of_session: bool,
}

object!(Communicator, 1, Comm, "communicator");

/// `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
static PREDEFINED: OnceLock<[Communicator; 2]> = OnceLock::new();

impl Communicator {
    pub(crate) fn new(handle: i32, comm: Comm) -> Self {
        Communicator { comm: comm.into(), ..Self::pending(handle, None) }
    }

    pub(crate) fn named(handle: i32, comm: Comm, name: &str) -> Self {
        Communicator { labels: Labels::named(name), ..Self::new(handle, comm) }
    }

    pub(crate) fn pending(handle: i32, pending: Option<PendingComm>) -> Self {
        let (handler, labels) = Default::default();
        Communicator {
            comm: OnceLock::new(),
            pending: Mutex::new(pending),
            handle,
            handler,
            labels,
            of_session: false,
        }
    }

    pub(crate) fn inheriting(self, handler: Errhandler, of_session: bool) -> Self {
        Communicator { handler: handler.into(), of_session, ..self }
    }

    /// `None` for a duplicate that has yet to be finished.
    #[inline(always)]
    pub(crate) fn if_ready(&self) -> Option<&Comm> {
        self.comm.get()
    }

    /// Its name as printable text, if it has one.
    pub(crate) fn name(&self) -> Option<String> {
        let name = crate::failure::lock(&self.labels.name);
        (!name.is_empty()).then(|| String::from_utf8_lossy(&name).escape_debug().to_string())
    }

    /// Its name, or else its handle.
    pub(crate) fn describe(&self) -> String {
        self.name().unwrap_or_else(|| format!("communicator {:#010x}", self.handle))
    }

    pub(crate) fn predefine<A: Abi>(world: Comm, alone: Comm) {
        let both = [
            Self::named(A::COMM_WORLD, world, "MPI_COMM_WORLD"),
            Self::named(A::COMM_SELF, alone, "MPI_COMM_SELF"),
        ];
        PREDEFINED.get_or_init(|| both);
    }

    /// `MPI_COMM_WORLD` and `MPI_COMM_SELF`, while MPI runs.
    #[inline]
    pub(crate) fn predefined() -> Option<[&'static Self; 2]> {
        runtime::world().and(PREDEFINED.get()).map(<[_; 2]>::each_ref)
    }

    #[inline(always)]
    pub(crate) fn lookup<A: Abi>(handle: i32) -> Option<&'static Self> {
        runtime::if_running()?;
        match Self::find(handle) {
            None if handle == A::COMM_WORLD => Some(Self::predefined()?[0]),
            None if handle == A::COMM_SELF => Some(Self::predefined()?[1]),
            found => found,
        }
    }

    #[inline(always)]
    pub(crate) fn checked<A: Abi>(handle: Arg<i32>) -> Outcome<&'static Self> {
        Self::lookup::<A>(handle.value).ok_or_else(|| refuse_comm::<A>(handle))
    }

    /// What `ask` says of the communicator that a request with this context ran on, if that still exists.
    pub(crate) fn with_context<R>(context: u64, ask: impl Fn(&Self) -> R) -> Option<R> {
        let ask = |it: &Self| it.comm.get().filter(|comm| comm.context() == context).map(|_| ask(it));
        Self::predefined().into_iter().flatten().find_map(ask).or_else(|| Self::table().find(ask))
    }
}

#[cold]
#[inline(never)]
fn refuse_comm<A: Abi>(handle: Arg<i32>) -> Failure {
    let is_predefined = [A::COMM_WORLD, A::COMM_SELF].contains(&handle.value);
    match runtime::if_running() {
        Some(_) if !is_predefined => refuse(handle, A::COMM_NULL, Class::Comm, Communicator::NOUN),
        _ => runtime::not_running(),
    }
}

impl Deref for Communicator {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        let pending = || crate::failure::lock(&self.pending).take();
        self.comm.get_or_init(|| pending().expect("a communicator is made or pending").finish())
    }
}
