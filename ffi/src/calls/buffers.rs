//! The buffers of buffered sends: the process's, a communicator's or a session's.
//!
//! The engine keeps its copies in memory of its own, up to the size of all attached buffers together.

use crate::calls::sessions::Session;
use crate::communicator::Communicator;
use crate::failure::{Outcome, lock};
use crate::{Abi, Arg, Calls, requests, runtime};
use std::collections::BTreeMap;
use std::sync::Mutex;
use weft::{Class, Comm, Request};

/// What `MPI_BUFFER_AUTOMATIC` adds: more than any machine has, yet it can be added many times.
const AUTOMATIC: usize = 1 << 42;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    /// By its context.
    Comm(u64),
    Session(i32),
    Process,
}

#[derive(Default)]
struct Attached {
    address: usize,
    size: usize,
    room: usize,
}

static ATTACHED: Mutex<BTreeMap<Owner, Attached>> = Mutex::new(BTreeMap::new());

impl Owner {
    fn attach<A: Abi>(self, buffer: Arg<*mut u8>, size: usize) -> Outcome {
        let (engine, mut attached) = (runtime::engine()?, lock(&ATTACHED));
        let address = buffer.value.expose_provenance();
        if attached.contains_key(&self) {
            return Err(buffer
                .with(format_args!("{address:#x}"))
                .refuse(Class::Buffer, "one is attached already"));
        }
        let (size, room) = if address == A::BUFFER_AUTOMATIC as usize {
            (0, AUTOMATIC)
        } else {
            (size, size.min(AUTOMATIC))
        };
        engine.attach(room);
        attached.insert(self, Attached { address, size, room });
        Ok(())
    }

    /// Waits for its sends, and returns the address and size that were attached.
    pub(crate) fn detach(self) -> Outcome<(usize, usize)> {
        if lock(&ATTACHED).contains_key(&self) {
            self.flush()?;
        }
        let Attached { address, size, room } = lock(&ATTACHED).remove(&self).unwrap_or_default();
        if room > 0 {
            runtime::engine()?.detach(room);
        }
        Ok((address, size))
    }

    pub(crate) fn flush(self) -> Outcome {
        Ok(runtime::engine()?.wait(self.start_flush()?).ok().map(drop)?)
    }

    fn start_flush(self) -> Outcome<Request> {
        let attached: Vec<_> = lock(&ATTACHED).keys().copied().collect();
        let serves = |context| match self {
            Owner::Comm(own) => context == own,
            _ if attached.contains(&Owner::Comm(context)) => false,
            _ if !attached.iter().any(|owner| matches!(owner, Owner::Session(_))) => self == Owner::Process,
            // A communicator does not know which session it came from, so each one's buffer serves them all.
            _ => {
                (Communicator::with_context(context, |comm| comm.of_session) == Some(true))
                    != (self == Owner::Process)
            }
        };
        Ok(runtime::everyone()?.engine().start_flush(serves)?)
    }
}

/// The four calls on one kind of owner.
macro_rules! buffer_calls {
    ($attach:ident $detach:ident $flush:ident $iflush:ident ($($object:ident: $type:ty)?) => $owner:expr) => {
        pub fn $attach($($object: $type,)? buffer: Arg<*mut u8>, size: usize) -> Outcome {
            $owner.attach::<A>(buffer, size)
        }

        pub fn $detach($($object: $type)?) -> Outcome<(usize, usize)> {
            runtime::engine().and_then(|_| $owner.detach())
        }

        pub fn $flush($($object: $type)?) -> Outcome {
            $owner.flush()
        }

        pub fn $iflush($($object: $type)?) -> Outcome<i32> {
            $owner.start_flush().map(requests::handle)
        }
    };
}

impl<A: Abi> Calls<A> {
    buffer_calls!(buffer_attach buffer_detach buffer_flush buffer_iflush () => Owner::Process);
    buffer_calls!(
        comm_attach_buffer comm_detach_buffer comm_flush_buffer comm_iflush_buffer
        (comm: &Comm) => Owner::Comm(comm.context())
    );
    buffer_calls!(
        session_attach_buffer session_detach_buffer session_flush_buffer session_iflush_buffer
        (session: &Session) => Owner::Session(session.handle)
    );
}
