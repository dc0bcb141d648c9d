//! A set of descriptors and what each waits for.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;

use crate::fork::Private;

pub const NOTHING: EventFlags = EventFlags::empty();

/// Room for the events of one look.
pub type Events = [MaybeUninit<Event>; 64];
pub const NO_EVENTS: Events = [MaybeUninit::uninit(); 64];

pub struct Watcher(Private<OwnedFd>);

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Private::new(epoll::create(CreateFlags::CLOEXEC)?)))
    }

    /// A socket must be changed to [`NOTHING`] before it closes: a forked child may keep it alive.
    pub fn change(&self, socket: impl AsFd, key: u64, from: EventFlags, to: EventFlags) -> Result<(), Errno> {
        match (from, to) {
            _ if from == to => Ok(()),
            (NOTHING, _) => epoll::add(&self.0, socket, EventData::new_u64(key), to),
            (_, NOTHING) => epoll::delete(&self.0, socket),
            _ => epoll::modify(&self.0, socket, EventData::new_u64(key), to),
        }
    }

    /// The keys that are ready now, and for what.
    pub fn ready<'a>(&self, room: &'a mut Events) -> impl Iterator<Item = (u64, EventFlags)> + use<'a> {
        // With a valid set and no waiting, the only failure is a signal, and the next look makes up for it.
        let events = epoll::wait(&self.0, room, Some(&Timespec::default())).map(|(events, _)| &*events);
        events.unwrap_or_default().iter().map(|&event| (event.data.u64(), event.flags))
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
