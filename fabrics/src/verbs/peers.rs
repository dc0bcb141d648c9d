//! All of a rank's connections: makes them, routes completions to them, and words their failures.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io;
use std::time::Instant;

use rdma_sys::{ibv_wc, ibv_wc_status};

use super::device::Device;
use super::link::{Link, WINDOW};
use super::meeting::{Door, Meeting, Porch, Visit};
use super::queue_pair::QueuePair;
use super::work::{Kind, Stamp, Work};
use crate::greeting::Name;
use crate::{Fault, Job, Rank, Sink};

/// Receive buffers kept for each peer: its window, two returns of credit and a goodbye.
const RECEIVES_PER_PEER: usize = WINDOW as usize + 3;
/// And for datagrams.
const SPARE_RECEIVES: usize = 16;

struct Connection {
    link: Link,
    meeting: Meeting,
    name: Name,
}

/// Queue pairs are dropped before the device.
pub struct Peers {
    connections: Vec<Option<Box<Connection>>>,
    pub porch: Porch,
    /// The ranks that have a connection.
    connected: Vec<Rank>,
    /// Peers that have not been used yet.
    introduced: BTreeMap<Rank, (Name, Door)>,
    /// Peers that are due a greeting, now or later.
    meeting: BTreeSet<Rank>,
    /// Peers whose links have something waiting for room.
    behind: BTreeSet<Rank>,
    pub fault: Option<Fault>,
    closing: bool,
    pub job: Job,
}

impl Peers {
    pub fn new(job: &Job, device: &Device) -> io::Result<Self> {
        Ok(Self {
            connections: Vec::new(),
            porch: Porch::new(device)?,
            connected: Vec::new(),
            introduced: BTreeMap::new(),
            meeting: BTreeSet::new(),
            behind: BTreeSet::new(),
            fault: None,
            closing: false,
            job: job.clone(),
        })
    }

    pub fn introduce(&mut self, name: Name, door: Door) {
        if self.get(name.rank).is_none() {
            self.introduced.insert(name.rank, (name, door));
        }
    }

    /// The link to `peer`, which its first use begins to connect. `None` after a fault.
    #[inline]
    pub fn link(&mut self, device: &mut Device, peer: Rank) -> Option<&mut Link> {
        if self.get(peer).is_none() {
            self.call(device, peer);
        }
        self.get(peer).map(|connection| &mut connection.link)
    }

    #[inline]
    pub fn handle(&mut self, device: &mut Device, completion: &ibv_wc, sink: &mut dyn Sink) {
        if completion.status != ibv_wc_status::IBV_WC_SUCCESS {
            return self.handle_failure(device, completion);
        }
        match Work::from(completion.wr_id) {
            Work::Receive(slot) => self.receive(device, slot, completion, sink),
            Work::Greeting(slot) => self.porch.sent(device, slot),
            Work::Send(peer) => {
                if let Some(token) = self.get(peer).and_then(|connection| connection.link.complete(device)) {
                    sink.completed(token);
                }
            }
        }
    }

    /// Posts what `peer`'s link has waiting, and remembers it if some must wait on.
    pub fn catch_up(&mut self, device: &mut Device, peer: Rank) {
        let Some(Connection { link, .. }) = self.get(peer) else { return };
        match link.catch_up(device) {
            Ok(()) if link.is_behind() => _ = self.behind.insert(peer),
            Ok(()) => {}
            Err(error) => self.lose(device, peer, error),
        }
    }

    /// Does what waited for room or for a time, after a poll that has `moved` or not.
    #[inline]
    pub fn follow_up(&mut self, device: &mut Device, moved: bool) {
        if moved && !self.behind.is_empty() {
            std::mem::take(&mut self.behind).into_iter().for_each(|peer| self.catch_up(device, peer));
        }
        if !self.meeting.is_empty() {
            self.greet(device);
        }
    }

    pub fn check_events(&mut self, device: &mut Device) {
        while let Some(mishap) = device.completions.next_mishap() {
            match self.find(|queue| mishap.queue_pair.is_some_and(|pair| queue.is(pair))) {
                Some(peer) => self.lose(device, peer, mishap.text),
                None => self.lose_device(device, mishap.text),
            }
        }
    }

    pub fn close(&mut self, device: &mut Device) -> bool {
        self.closing = true;
        let mut closed = true;
        for index in 0..self.connected.len() {
            let peer = self.connected[index];
            closed &= self.get(peer).is_none_or(|connection| connection.link.close());
            self.catch_up(device, peer);
        }
        closed
    }

    #[cold]
    pub fn lose(&mut self, device: &Device, peer: Rank, why: impl Display) {
        let Some(Connection { link, name, .. }) = self.get(peer) else { return };
        link.fail();
        let (name, own) = (*name, Name::of(&self.job));
        self.fail(format!("{own} lost its connection to {name} over {}: {why}", device.port.name));
    }

    #[cold]
    pub fn lose_device(&mut self, device: &Device, why: impl Display) {
        self.connections.iter_mut().flatten().for_each(|connection| connection.link.fail());
        self.fail(format!("{} lost the use of {}: {why}", Name::of(&self.job), device.port.name));
    }

    fn fail(&mut self, text: String) {
        if !self.closing {
            self.fault.get_or_insert(Fault::Broken(text));
        }
    }

    #[inline]
    fn get(&mut self, peer: Rank) -> Option<&mut Connection> {
        self.connections.get_mut(peer as usize)?.as_deref_mut()
    }

    fn find(&self, is_wanted: impl Fn(&QueuePair) -> bool) -> Option<Rank> {
        let mut connections = self.connections.iter().flatten();
        connections
            .find(|connection| is_wanted(&connection.link.queue))
            .map(|connection| connection.name.rank)
    }

    #[cold]
    fn call(&mut self, device: &mut Device, peer: Rank) {
        if let Some(&(name, door)) = self.introduced.get(&peer) {
            self.add(device, name, door);
            self.greet(device);
        }
    }

    fn add(&mut self, device: &mut Device, name: Name, door: Door) {
        self.introduced.remove(&name.rank);
        let made = QueuePair::reliable(device).and_then(|queue| Ok((queue, Meeting::new(device, door)?)));
        let (queue, meeting) = match made {
            Ok(made) => made,
            Err(error) => return self.cannot_connect(device, name, &error),
        };
        let index = name.rank as usize;
        self.connections.resize_with(self.connections.len().max(index + 1), || None);
        let link = Link::new(self.job.rank, name.rank, queue);
        self.connections[index] = Some(Box::new(Connection { link, meeting, name }));
        self.connected.push(name.rank);
        self.meeting.insert(name.rank);
        // With too few buffers, senders are held back but nothing is lost.
        _ = device.receives.grow(&device.domain, SPARE_RECEIVES + self.connected.len() * RECEIVES_PER_PEER);
    }

    fn cannot_connect(&mut self, device: &Device, name: Name, error: &io::Error) {
        let (own, why) = (Name::of(&self.job), crate::registration::explain(error));
        self.fail(format!("{own} cannot connect to {name} over {}: {why}", device.port.name));
    }

    fn greet(&mut self, device: &mut Device) {
        let now = Instant::now();
        let (mut next, mut failure) = (None::<Instant>, None);
        self.meeting.retain(|&peer| {
            let Some(Connection { link, meeting, name }) = self.connections[peer as usize].as_deref_mut()
            else {
                return false;
            };
            if meeting.due.is_some_and(|due| due <= now)
                && let Err(error) = meeting.greet(&self.job, *name, device, &mut self.porch, link)
            {
                failure = Some((*name, error));
                return false;
            }
            // One that is still due waits for room, and the completion that makes room brings a poll.
            next = next.into_iter().chain(meeting.due.filter(|&due| due > now)).min();
            meeting.due.is_some()
        });
        if let Some(next) = next {
            self.job.alarm.within(next - now);
        }
        if let Some((name, error)) = failure {
            self.cannot_connect(device, name, &error);
        }
    }

    #[inline]
    fn receive(&mut self, device: &mut Device, slot: u32, completion: &ibv_wc, sink: &mut dyn Sink) {
        // SAFETY: the slot is posted again only below, when the bytes are no longer in use.
        let bytes = unsafe { device.receives.bytes(slot, completion.byte_len) };
        let mut behind = None;
        if completion.qp_num == self.porch.number() {
            if let Some(visit) = Visit::verified(&self.job, bytes) {
                self.welcome(device, &visit);
            }
        } else {
            // SAFETY: both views are a plain number.
            let stamp = Stamp::from_wire(unsafe { completion.imm_data_invalidated_rkey_union.imm_data });
            match self.get(stamp.from).filter(|connection| connection.link.queue.number == completion.qp_num)
            {
                Some(Connection { link, .. }) => {
                    if stamp.kind == Kind::Packet {
                        sink.packet(stamp.from, bytes);
                    }
                    link.receive(stamp);
                    behind = link.is_behind().then_some(stamp.from);
                }
                None => self.lose_queue(device, completion.qp_num, "it delivered garbled data".into()),
            }
        }
        // The buffer goes back before the credit for it does.
        if let Err(error) = device.receives.post(slot) {
            self.lose_device(device, error);
        }
        if let Some(peer) = behind {
            self.catch_up(device, peer);
        }
    }

    #[cold]
    fn welcome(&mut self, device: &mut Device, visit: &Visit) {
        let name = visit.name();
        if self.get(name.rank).is_none() {
            self.add(device, name, visit.door());
        }
        let Some(Connection { link, meeting, .. }) = self.get(name.rank) else { return };
        match meeting.hear(device, link, visit) {
            Ok(()) => _ = self.meeting.insert(name.rank),
            Err(error) => self.cannot_connect(device, name, &error),
        }
    }

    #[cold]
    fn handle_failure(&mut self, device: &mut Device, completion: &ibv_wc) {
        let mut why = device.library.status_text(completion.status);
        match completion.status {
            // This is a consequence, and an event may tell the cause.
            ibv_wc_status::IBV_WC_WR_FLUSH_ERR => self.check_events(device),
            ibv_wc_status::IBV_WC_RETRY_EXC_ERR => {
                why += "; that rank has ended, or the network between the hosts is down"
            }
            _ => {}
        }
        self.lose_queue(device, completion.qp_num, why);
    }

    #[cold]
    fn lose_queue(&mut self, device: &Device, number: u32, why: String) {
        match self.find(|queue| queue.number == number) {
            Some(peer) => self.lose(device, peer, why),
            None => self.lose_device(device, why),
        }
    }
}
