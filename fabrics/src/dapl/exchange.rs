//! An adapter's connections: one for each peer that is talked to.
//!
//! When two ranks call each other at once, the lower refuses, and the higher answers once it has been refused.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

use super::adapter::{Adapter, Address, Pin};
use super::connection::{self, Call, Connection, Cookie, RECEIVES, REQUESTS, State};
use super::sys::*;
use crate::carrier::{Carrier, Notice, Operation, Profile, Purpose, Registered, SLOT, Slots, Span, Work};
use crate::{Job, Rank, registration};

/// How long a rank that was refused waits for the other's call, before it calls again.
const PATIENCE: Duration = Duration::from_millis(500);
const COMPLETIONS_PER_POLL: usize = 32;
/// How many polls of a busy rank pass between looks at the queues of connection events.
const POLLS_PER_LOOK: u32 = 8;

/// A call that has not been answered.
struct Request(DAT_CR_HANDLE);

// SAFETY: the library's objects belong to no thread.
unsafe impl Send for Request {}

/// Fields are dropped in order: each object before those that it uses.
pub struct Exchange {
    connections: Slab<Connection>,
    /// The queue of completions has room for this many connections. More wait their turn.
    most_connections: usize,
    current: Vec<Option<u16>>,
    retired: Vec<u16>,
    /// The peers to call when there is something to post, and from when.
    wanted: HashMap<Rank, (Address, Instant)>,
    waiting: VecDeque<(Rank, Request)>,
    receives: Slots<Pin>,
    /// The connection that each slot is lent to.
    lent_to: Vec<u16>,
    /// Losses found outside a poll.
    losses: Vec<Notice>,
    polls: u32,
    is_armed: bool,
    adapter: Arc<Adapter>,
    job: Job,
    profile: Profile,
}

impl Exchange {
    pub fn new(job: &Job, adapter: Adapter, profile: Profile) -> io::Result<Self> {
        // Some adapters cannot make an endpoint. That must show now, while another fabric can be chosen.
        Connection::new(&adapter, job.rank, State::Calling)?;
        Ok(Self {
            connections: Slab::new(),
            most_connections: adapter.room.saturating_sub(profile.depth) / RECEIVES,
            current: vec![None; job.size as usize],
            retired: Vec::new(),
            wanted: HashMap::new(),
            waiting: VecDeque::new(),
            receives: Slots::new(),
            lent_to: Vec::new(),
            losses: Vec::new(),
            polls: 0,
            is_armed: false,
            adapter: Arc::new(adapter),
            job: job.clone(),
            profile,
        })
    }

    fn has_room(&self) -> bool {
        self.connections.len() < self.most_connections
    }

    fn state(&self, peer: Rank) -> Option<State> {
        self.current[peer as usize].map(|id| self.connections[id.into()].state)
    }

    /// Makes the peer's endpoint, with its receives posted.
    fn add(&mut self, peer: Rank, state: State) -> io::Result<&Connection> {
        while self.receives.free.len() < RECEIVES {
            // SAFETY: the slots keep their memory for as long as the registration.
            self.receives.grow(|memory| unsafe { self.adapter.register(memory, Purpose::Datagrams) })?;
        }
        self.lent_to.resize(self.receives.count(), 0);
        let id = self.connections.insert(Connection::new(&self.adapter, peer, state)?) as u16;
        self.current[peer as usize] = Some(id);
        for _ in 0..RECEIVES {
            let slot = self.receives.free.pop().expect("there are enough");
            self.lent_to[slot as usize] = id;
            self.connections[id.into()].buffers += 1;
            self.recycle(slot);
        }
        Ok(&self.connections[id.into()])
    }

    #[cold]
    fn call(&mut self, peer: Rank) -> io::Result<()> {
        let Some(&(address, from)) = self.wanted.get(&peer) else { return Ok(()) };
        if self.has_room() && Instant::now() >= from && self.waiting.iter().all(|(caller, _)| *caller != peer)
        {
            let (dat, job) = (self.adapter.dat, self.job.clone());
            self.add(peer, State::Calling)?.call(dat, &job, address)?;
        }
        Ok(())
    }

    fn retire(&mut self, peer: Rank) {
        let Some(id) = self.current[peer as usize].take() else { return };
        let connection = &mut self.connections[id.into()];
        connection.state = State::Retired;
        connection.disconnect(self.adapter.dat);
        self.retired.push(id);
    }

    #[cold]
    fn lose(&mut self, id: u16, why: String) {
        let Connection { peer, state, .. } = self.connections[id.into()];
        if state != State::Retired {
            self.leave(peer);
            self.losses.push(Notice::Lost(peer, why));
        }
    }

    fn take_back(&mut self, slot: u32) {
        self.connections[self.lent_to[slot as usize].into()].buffers -= 1;
        self.receives.free.push(slot);
    }

    #[inline]
    fn complete(&mut self, completion: DAT_DTO_COMPLETION_EVENT_DATA, notices: &mut Vec<Notice>) {
        // SAFETY: every view of a cookie is a plain number.
        let Cookie { connection: id, is_receive, index } =
            bytemuck::cast(unsafe { completion.user_cookie.as_64 });
        let connection = &mut self.connections[id.into()];
        let failure =
            (completion.status != DAT_DTO_SUCCESS).then(|| connection::status_text(completion.status));
        if is_receive == 0 {
            connection.requests -= 1;
            notices.push(failure.map_or(Notice::Finished(index), |why| Notice::Failed(index, why)));
        } else if failure.is_none() && connection.state != State::Retired {
            let bytes = self.receives.span(index, completion.transfered_length as usize);
            notices.push(Notice::Arrived { buffer: index, bytes });
        } else {
            // The event that ends a call says more than its flushed receives.
            if let (Some(why), State::Established) = (failure, connection.state) {
                self.lose(id, why);
            }
            self.take_back(index);
        }
    }

    fn free_retired(&mut self) {
        self.retired.retain(|&id| {
            let connection = &mut self.connections[id.into()];
            if connection.requests == 0 {
                connection.endpoint = None;
            }
            let is_done = connection.requests == 0 && connection.buffers == 0;
            if is_done {
                self.connections.remove(id.into());
            }
            !is_done
        });
    }

    /// The order matters: events of a freed endpoint are gone before a new one can have its address.
    fn attend_to_connections(&mut self, notices: &mut Vec<Notice>) -> io::Result<()> {
        self.free_retired();
        let adapter = &*self.adapter.clone();
        while let Some(event) = adapter.next_event(adapter.connections.raw)? {
            // SAFETY: this queue has only events of this kind.
            self.change(unsafe { event.event_data.connect_event_data.ep_handle }, event.event_number);
        }
        while let Some(event) = adapter.next_event(adapter.calls.raw)? {
            // SAFETY: this queue has only new requests.
            let (request, caller) = unsafe {
                let request = event.event_data.cr_arrival_event_data.cr_handle;
                (Request(request), Call::caller(adapter.dat, &self.job, request))
            };
            match caller {
                Some(peer) if peer < self.job.rank || self.state(peer) != Some(State::Calling) => {
                    self.refuse_waiting(peer);
                    self.waiting.push_back((peer, request));
                }
                _ => self.refuse(request),
            }
        }
        notices.append(&mut self.losses);
        while self.has_room()
            && let Some(at) =
                self.waiting.iter().position(|&(peer, _)| self.state(peer) != Some(State::Calling))
        {
            let (peer, request) = self.waiting.remove(at).expect("it was just found");
            notices.extend(self.state(peer).map(|_| Notice::Replaced(peer)));
            self.retire(peer);
            if let Err(error) = self.answer(peer, request) {
                self.leave(peer);
                notices.push(Notice::Lost(peer, registration::explain(&error)));
            }
        }
        // Other errors concern one connection, whose completions tell of them.
        match adapter.next_event(adapter.device.errors)?.map(|event| event.event_number) {
            Some(number @ (DAT_ASYNC_ERROR_EVD_OVERFLOW | DAT_ASYNC_ERROR_IA_CATASTROPHIC)) => {
                Err(io::Error::other(connection::event_text(number)))
            }
            _ => Ok(()),
        }
    }

    fn change(&mut self, endpoint: DAT_EP_HANDLE, event: DAT_EVENT_NUMBER) {
        let found = self.connections.iter_mut().find(|(_, connection)| connection.raw() == endpoint);
        let Some((id, connection)) = found else { return };
        let peer = connection.peer;
        match (connection.state, event) {
            (State::Retired, _) => {}
            (State::Calling, DAT_CONNECTION_EVENT_ESTABLISHED) => {
                connection.state = State::Established;
                self.refuse_waiting(peer);
            }
            (_, DAT_CONNECTION_EVENT_ESTABLISHED) => connection.state = State::Established,
            // The loss is reported by the first flushed receive, after all that had arrived.
            (State::Established, _) => connection.disconnect(self.adapter.dat),
            (State::Calling, DAT_CONNECTION_EVENT_PEER_REJECTED) if peer < self.job.rank => {
                self.retire(peer);
                self.wanted.entry(peer).and_modify(|(_, from)| *from = Instant::now() + PATIENCE);
            }
            _ => self.lose(id as u16, connection::event_text(event)),
        }
    }

    fn answer(&mut self, peer: Rank, request: Request) -> io::Result<()> {
        let dat = self.adapter.dat;
        match self.add(peer, State::Answering).map(Connection::raw) {
            // SAFETY: the request has not been answered, and the endpoint is new.
            Ok(endpoint) => dat.check(unsafe { dat.dat_cr_accept(request.0, endpoint, 0, ptr::null_mut()) }),
            Err(error) => {
                self.refuse(request);
                Err(error)
            }
        }
    }

    fn refuse(&self, request: Request) {
        // SAFETY: the request has not been answered.
        unsafe { self.adapter.dat.dat_cr_reject(request.0, 0, ptr::null_mut()) };
    }

    fn refuse_waiting(&mut self, peer: Rank) {
        let at = self.waiting.iter().position(|(caller, _)| *caller == peer);
        if let Some((_, request)) = at.and_then(|at| self.waiting.remove(at)) {
            self.refuse(request);
        }
    }

    /// Says whether completions may be left.
    #[inline]
    fn look(&mut self, notices: &mut Vec<Notice>, at_everything: bool) -> io::Result<bool> {
        let mut count = 0;
        while count < COMPLETIONS_PER_POLL
            && let Some(event) = self.adapter.next_event(self.adapter.transfers.raw)?
        {
            // SAFETY: this queue has only events of this kind.
            self.complete(unsafe { event.event_data.dto_completion_event_data }, notices);
            count += 1;
        }
        if at_everything {
            self.attend_to_connections(notices)?;
        }
        notices.append(&mut self.losses);
        Ok(count == COMPLETIONS_PER_POLL)
    }
}

impl Carrier for Exchange {
    type Handle = Pin;

    fn profile(&self) -> &Profile {
        &self.profile
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, purpose: Purpose) -> io::Result<Registered<Pin>> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.adapter.register(memory, purpose) }
    }

    fn reach(&mut self, peer: Rank, address: &[u8]) -> Result<(), String> {
        self.wanted.entry(peer).or_insert_with(|| (bytemuck::pod_read_unaligned(address), Instant::now()));
        Ok(())
    }

    fn leave(&mut self, peer: Rank) {
        self.wanted.remove(&peer);
        self.retire(peer);
    }

    #[inline]
    unsafe fn post(
        &mut self,
        peer: Rank,
        operation: Operation,
        local: Span,
        work: Work,
    ) -> Result<bool, String> {
        let posted = match self.current[peer as usize].map(|id| (id, &mut self.connections[id.into()])) {
            None => self.call(peer).map(|()| false),
            Some((_, connection))
                if connection.state != State::Established || connection.requests == REQUESTS =>
            {
                Ok(false)
            }
            Some((id, connection)) => {
                let cookie = Cookie { connection: id, is_receive: 0, index: work };
                // SAFETY: the caller's promise is the same.
                unsafe { connection.request(self.adapter.dat, operation, local, cookie) }.map(|()| true)
            }
        };
        posted.map_err(|error| registration::explain(&error))
    }

    #[inline]
    fn poll(&mut self, notices: &mut Vec<Notice>) -> Result<(), String> {
        let was_armed = std::mem::take(&mut self.is_armed);
        if was_armed {
            self.adapter.disarm();
        }
        self.polls = self.polls.wrapping_add(1);
        let at_everything = was_armed || self.polls.is_multiple_of(POLLS_PER_LOOK);
        self.look(notices, at_everything).map(|_| ()).map_err(|error| error.to_string())
    }

    #[inline]
    fn recycle(&mut self, slot: u32) {
        let id = self.lent_to[slot as usize];
        let connection = &self.connections[id.into()];
        if connection.state != State::Retired {
            let cookie = Cookie { connection: id, is_receive: 1, index: slot };
            // SAFETY: the slot is not used again until its completion.
            match unsafe { connection.receive(self.adapter.dat, self.receives.span(slot, SLOT), cookie) } {
                Ok(()) => return,
                Err(error) => self.lose(id, registration::explain(&error)),
            }
        }
        self.take_back(slot);
    }

    fn arm(&mut self, notices: &mut Vec<Notice>) -> Result<bool, String> {
        self.is_armed = true;
        let established =
            |this: &Self| this.connections.iter().filter(|(_, c)| c.state == State::Established).count();
        let before = established(self);
        let more =
            self.adapter.arm().and_then(|()| self.look(notices, true)).map_err(|error| error.to_string())?;
        // What a disconnection flushes comes without a ring of the bell.
        Ok(!more && self.retired.is_empty() && established(self) == before)
    }

    fn descriptor(&self) -> Option<RawFd> {
        Some(self.adapter.bell.as_raw_fd())
    }

    fn halt(&mut self) {
        while let Some((_, request)) = self.waiting.pop_front() {
            self.refuse(request);
        }
        // Freeing an endpoint reads the queue, where no request of one freed before it may be left.
        let deadline = Instant::now() + Duration::from_secs(2);
        (0..self.job.size).for_each(|peer| self.retire(peer));
        while self.connections.iter().any(|(_, connection)| connection.requests > 0)
            && Instant::now() < deadline
        {
            _ = self.look(&mut Vec::new(), false);
        }
        self.connections.iter_mut().for_each(|(_, connection)| connection.endpoint = None);
    }
}
