//! The handshake, in signed datagrams that cross the fabric itself.
//!
//! Each rank makes one queue pair for a peer, when it dials or is greeted, so two that start at once still
//! end with one connection. A greeting names that queue pair. One that echoes the receiver's nonce also says
//! that it is ready, which is what the receiver must know before it sends.

use std::io;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rdma_sys::*;

use super::address::Door;
use super::library::{Owned, blank};
use super::link::Link;
use super::queue_pair::{DATAGRAM_KEY, DEPTH, QueuePair};
use super::rail::Rail;
use super::work::{LinkId, Work};
use crate::Job;
use crate::greeting::{self, Greeting, Nonce};

/// The steps of a greeting: from an end that wants the connection, from one that only answers, and from one
/// that needs no reply.
const DIALLING: [u8; 4] = *b"ibv>";
const ANSWERING: [u8; 4] = *b"ibv?";
const TELLING: [u8; 4] = *b"ibv!";

/// The routing header that precedes every datagram received.
const HEADER: usize = 40;

/// The pause before a greeting is first repeated. It doubles, up to a longest for a dial and for an answer.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Terms {
    pub door: Door,
    queue_pair: u32,
    /// Grows with each connection that the sender makes.
    pub serial: u32,
    /// Which of the sender's ports this is.
    pub rail: u16,
    is_extra: u16,
}

/// A port's queue pair for datagrams.
pub struct Porch {
    queue: QueuePair,
    pub door: Door,
    outstanding: usize,
    failed: bool,
}

impl Porch {
    pub fn new(rail: &Rail) -> io::Result<Self> {
        let queue = QueuePair::unreliable(rail)?;
        let door = Door { address: rail.port.address, number: queue.number };
        Ok(Self { queue, door, outstanding: 0, failed: false })
    }

    /// A datagram that could not be sent stops the queue pair, which other peers still need.
    pub fn sent(&mut self, rail: &mut Rail, slot: u32, succeeded: bool) -> io::Result<()> {
        self.outstanding -= 1;
        rail.spare_sends += 1;
        rail.free_slots.push(slot);
        self.failed |= !succeeded;
        if self.outstanding == 0 && std::mem::take(&mut self.failed) {
            while rail.completions.take() {}
            return self.queue.restart_unreliable(rail);
        }
        Ok(())
    }
}

/// A datagram from a rank of this job.
pub struct Visit {
    greeting: Greeting,
    pub terms: Terms,
}

impl Visit {
    pub fn verified(job: &Job, datagram: &[u8]) -> Option<Self> {
        let greeting = Greeting::verified(job, datagram.get(HEADER..)?)?;
        let terms = bytemuck::pod_read_unaligned(&greeting.terms[..size_of::<Terms>()]);
        [DIALLING, ANSWERING, TELLING].contains(&greeting.step).then_some(Self { greeting, terms })
    }

    pub fn link(&self) -> LinkId {
        LinkId::new(self.greeting.from.rank, self.terms.is_extra != 0)
    }

    /// Whether a rank that has no connection to the sender should make one.
    pub fn calls_for_a_link(&self) -> bool {
        self.greeting.step == DIALLING || self.greeting.echo == Nonce::default()
    }
}

/// A connection that this end wants.
#[derive(Clone, Copy)]
pub struct Dial {
    pub since: Instant,
    /// How many pairings of ports have had no answer.
    pub tries: u32,
    pub reported: bool,
}

pub struct Meeting {
    /// Kept for the connection's life, since the peer may ask again.
    route: Owned<ibv_ah>,
    door: Door,
    nonce: Nonce,
    /// The nonce and serial number of the peer's end, once this one is joined to it.
    pub theirs: Option<(Nonce, u32)>,
    pub dial: Option<Dial>,
    /// When to greet the peer next, if at all.
    pub due: Option<Instant>,
    pause: Duration,
}

impl Meeting {
    pub fn new(rail: &Rail, door: Door, dial: Option<Dial>) -> io::Result<Self> {
        let mut route = rail.port.route_to(&door.address);
        // SAFETY: the domain is live, and outlives every meeting.
        let route = unsafe {
            Owned::new(
                (rail.library.ibv_create_ah)(rail.domain.protection.raw(), &mut route),
                rail.library.ibv_destroy_ah,
            )
        }?;
        let (nonce, due) = (greeting::nonce(), Some(Instant::now()));
        Ok(Self { route, door, nonce, theirs: None, dial, due, pause: FIRST_PAUSE })
    }

    pub fn hurry(&mut self) {
        (self.due, self.pause) = (Some(Instant::now()), FIRST_PAUSE);
    }
}

impl Link {
    /// Takes a greeting from the end that this one is joined to, or may be. Says whether that end is ready.
    pub fn hear(&mut self, rail: &Rail, Visit { greeting, terms }: &Visit) -> io::Result<bool> {
        let meeting = &mut self.meeting;
        let is_ready = greeting.echo == meeting.nonce;
        // Any other echo is of an earlier connection. Told of this one, the peer starts afresh.
        if meeting.theirs.is_none() && (is_ready || greeting.echo == Nonce::default()) {
            let (address, firsts) = (&terms.door.address, [greeting.nonce, meeting.nonce].map(first_packet));
            self.sends.queue.join(rail, address, terms.queue_pair, firsts[0], firsts[1])?;
            self.copies.longest = address.longest_transfer.min(rail.port.address.longest_transfer) as usize;
            meeting.theirs = Some((greeting.nonce, terms.serial));
        }
        if greeting.step != TELLING {
            meeting.due = Some(Instant::now());
        }
        Ok(is_ready)
    }

    /// Sends a greeting, unless the device is too busy; then it stays due.
    pub fn greet(&mut self, job: &Job, id: LinkId, rail: &mut Rail, porch: &mut Porch) -> io::Result<()> {
        let has_room = porch.outstanding < DEPTH && rail.spare_sends > 0 && !porch.failed;
        let Some(&slot) = rail.free_slots.last().filter(|_| has_room) else { return Ok(()) };
        let meeting = &mut self.meeting;
        let (step, longest_pause) = match meeting.dial {
            _ if self.open => (TELLING, Duration::ZERO),
            Some(_) => (DIALLING, LONGEST_PAUSES.0),
            None => (ANSWERING, LONGEST_PAUSES.1),
        };
        meeting.due = (!self.open).then(|| Instant::now() + meeting.pause);
        meeting.pause = longest_pause.min(2 * meeting.pause);

        let mut greeting =
            Greeting::new(job, step, id.peer(), meeting.nonce, meeting.theirs.unwrap_or_default().0);
        let terms = Terms {
            door: porch.door,
            queue_pair: self.sends.queue.number,
            serial: self.serial,
            rail: self.pairing.ours.into(),
            is_extra: id.is_extra().into(),
        };
        greeting.terms[..size_of::<Terms>()].copy_from_slice(bytemuck::bytes_of(&terms));

        let mut span = rail.send_slots.span(slot as usize, Greeting::LEN);
        let mut request: ibv_send_wr = blank();
        (request.wr_id, request.sg_list, request.num_sge) = (Work::Greeting(slot).into(), &raw mut span, 1);
        (request.opcode, request.send_flags) =
            (ibv_wr_opcode::IBV_WR_SEND, ibv_send_flags::IBV_SEND_SIGNALED.0);
        request.wr.ud =
            ud_t { ah: meeting.route.raw(), remote_qpn: meeting.door.number, remote_qkey: DATAGRAM_KEY };
        // SAFETY: the slot is larger than a greeting, and is this request's until it completes.
        unsafe {
            rail.send_slots.at(slot as usize).cast().write(greeting.signed(job));
            porch.queue.post(&raw mut request)?;
        }
        rail.free_slots.pop();
        rail.spare_sends -= 1;
        porch.outstanding += 1;
        Ok(())
    }
}

/// A random start for the 24-bit packet count keeps out strays from an earlier queue pair of that number.
fn first_packet(nonce: Nonce) -> u32 {
    u32::from_le_bytes([nonce[0], nonce[1], nonce[2], 0])
}
