//! The handshake, in signed datagrams that cross the fabric itself.
//!
//! Each rank makes one queue pair for a peer, when it first sends to it or is greeted by it, so two that
//! start at once still end with one connection. A greeting names that queue pair. One that echoes the
//! receiver's nonce also says that it is ready, which is what the receiver must know before it sends.

use std::io;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rdma_sys::*;

use super::device::Device;
use super::library::{Owned, blank};
use super::link::Link;
use super::port::Address;
use super::queue_pair::{DATAGRAM_KEY, DEPTH, QueuePair};
use super::work::Work;
use crate::Job;
use crate::greeting::{self, Greeting, Name, Nonce};

/// The steps of a greeting that wants a reply, and of one that does not.
const ASKING: [u8; 4] = *b"ibv?";
const TELLING: [u8; 4] = *b"ibv!";

/// The routing header that precedes every datagram received.
const HEADER: usize = 40;

/// The pause before a greeting is first repeated. It doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Where a rank takes datagrams; its card.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Door {
    pub address: Address,
    number: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Terms {
    door: Door,
    queue_pair: u32,
}

/// The queue pair for datagrams.
pub struct Porch {
    queue: QueuePair,
    pub door: Door,
    outstanding: usize,
}

impl Porch {
    pub fn new(device: &Device) -> io::Result<Self> {
        let queue = QueuePair::unreliable(device)?;
        Ok(Self { door: Door { address: device.port.address, number: queue.number }, queue, outstanding: 0 })
    }

    #[inline]
    pub fn number(&self) -> u32 {
        self.queue.number
    }

    pub fn sent(&mut self, device: &mut Device, slot: u32) {
        self.outstanding -= 1;
        device.spare_sends += 1;
        device.free_slots.push(slot);
    }
}

/// A datagram from a rank of this job.
pub struct Visit(Greeting);

impl Visit {
    pub fn verified(job: &Job, datagram: &[u8]) -> Option<Self> {
        let greeting = Greeting::verified(job, datagram.get(HEADER..)?)?;
        [ASKING, TELLING].contains(&greeting.step).then_some(Self(greeting))
    }

    pub fn name(&self) -> Name {
        self.0.from
    }

    pub fn door(&self) -> Door {
        self.terms().door
    }

    fn terms(&self) -> Terms {
        bytemuck::pod_read_unaligned(&self.0.terms[..size_of::<Terms>()])
    }
}

pub struct Meeting {
    route: Owned<ibv_ah>,
    door: Door,
    nonce: Nonce,
    /// Known once this end is joined to the peer's.
    their_nonce: Option<Nonce>,
    /// When to greet the peer next, if at all.
    pub due: Option<Instant>,
    pause: Duration,
}

impl Meeting {
    pub fn new(device: &Device, door: Door) -> io::Result<Self> {
        let mut route = device.port.route_to(&door.address);
        // SAFETY: the domain is live, and outlives every meeting.
        let route = unsafe {
            Owned::new(
                (device.library.ibv_create_ah)(device.domain.protection.raw(), &mut route),
                device.library.ibv_destroy_ah,
            )
        }?;
        let due = Some(Instant::now());
        Ok(Self { route, door, nonce: greeting::nonce(), their_nonce: None, due, pause: FIRST_PAUSE })
    }

    /// A repeated or recorded greeting names the same queue pair, so it does no harm.
    pub fn hear(&mut self, device: &Device, link: &mut Link, visit: &Visit) -> io::Result<()> {
        let Visit(greeting) = visit;
        if self.their_nonce.is_none() {
            let Terms { door, queue_pair } = visit.terms();
            link.queue.join(
                device,
                &door.address,
                queue_pair,
                first_packet(greeting.nonce),
                first_packet(self.nonce),
            )?;
            link.longest_transfer = door.address.longest_transfer.min(device.port.address.longest_transfer);
            self.their_nonce = Some(greeting.nonce);
        }
        link.open |= greeting.echo == self.nonce;
        if greeting.step == ASKING {
            self.due = Some(Instant::now());
        }
        Ok(())
    }

    /// Sends a greeting, unless the device is too busy; then it stays due.
    pub fn greet(
        &mut self,
        job: &Job,
        peer: Name,
        device: &mut Device,
        porch: &mut Porch,
        link: &Link,
    ) -> io::Result<()> {
        let has_room = porch.outstanding < DEPTH && device.spare_sends > 0;
        let Some(slot) = device.free_slots.pop_if(|_| has_room) else { return Ok(()) };
        porch.outstanding += 1;
        device.spare_sends -= 1;
        self.due = (!link.open).then(|| Instant::now() + self.pause);
        self.pause = LONGEST_PAUSE.min(2 * self.pause);

        let step = if link.open { TELLING } else { ASKING };
        let mut greeting =
            Greeting::new(job, step, peer.rank, self.nonce, self.their_nonce.unwrap_or_default());
        let terms = Terms { door: porch.door, queue_pair: link.queue.number };
        greeting.terms[..size_of::<Terms>()].copy_from_slice(bytemuck::bytes_of(&terms));

        let mut request: ibv_send_wr = blank();
        request.wr_id = Work::Greeting(slot).into();
        (request.opcode, request.send_flags) =
            (ibv_wr_opcode::IBV_WR_SEND, ibv_send_flags::IBV_SEND_SIGNALED.0);
        request.wr.ud =
            ud_t { ah: self.route.raw(), remote_qpn: self.door.number, remote_qkey: DATAGRAM_KEY };
        // SAFETY: the slot is larger than a greeting, and is this request's until it completes.
        unsafe {
            device.send_slots.start(slot as usize).cast().write(greeting.signed(job));
            porch.queue.post(request, device.send_slots.span(slot as usize, Greeting::LEN))
        }
    }
}

/// A random start for the 24-bit packet count keeps out strays from an earlier queue pair of that number.
fn first_packet(nonce: Nonce) -> u32 {
    u32::from_le_bytes([nonce[0], nonce[1], nonce[2], 0])
}
