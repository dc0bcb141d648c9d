//! A seeded network inside one process, for tests. It delays, refuses, reorders across peers, finishes
//! transfers late, and panics on what hardware would reject.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::loopback::copy_within_process;
use crate::{Access, Fabric, Fault, Label, Limits, Network, Post, Rank, Region, Sink, Token, Transfer};

/// How the network behaves. Chances are out of 100.
#[derive(Debug, Clone, Copy)]
pub struct Weather {
    pub limits: Limits,
    /// The chance that a post answers retry.
    pub retry: u8,
    /// The chance that a poll leaves an item for later.
    pub delay: u8,
    /// The chance that memory cannot be exposed or moved directly.
    pub refusal: u8,
}

impl Weather {
    /// No retries, delays or refusals.
    pub const CALM: Self = Self {
        limits: Limits { packet: 8 << 10, eager: 8 << 10, stream: usize::MAX, slice: 8 << 10 },
        retry: 0,
        delay: 0,
        refusal: 0,
    };

    /// Small limits, so that short messages reach every protocol.
    pub fn random(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let packet = random.usize(1024..2048);
        let stream = if random.bool() { random.usize(256..4096) } else { usize::MAX };
        let limits =
            Limits { packet, eager: random.usize(64..8192), stream, slice: random.usize(256..=packet) };
        Self {
            limits,
            retry: random.u8(..50),
            delay: random.u8(..70),
            refusal: [0, 30, 100][random.usize(..3)],
        }
    }
}

/// What one rank has sent.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub packets: u64,
    /// Headers, and reads by this rank, included.
    pub bytes: u64,
}

enum Item {
    Packet(Vec<u8>),
    /// The sender's memory is read only as it is delivered, as a real fabric might.
    Stream {
        label: Label,
        source: Region,
        left: Range<usize>,
        token: Token,
    },
}

enum Work {
    Copy { from: Region, to: Region, transfer: Transfer },
    Finished(Token),
}

#[derive(Default)]
struct Port {
    inbox: BTreeMap<Rank, VecDeque<Item>>,
    work: Vec<Work>,
    traffic: Traffic,
    fault: Option<Fault>,
}

struct State {
    random: fastrand::Rng,
    weather: Weather,
    ports: Vec<Port>,
    exposed: BTreeMap<u64, (Access, usize)>,
    keys: u64,
}

#[derive(Clone)]
pub struct Sim(Arc<Mutex<State>>);

impl Sim {
    pub fn new(size: u32, seed: u64, weather: Weather) -> Self {
        let ports = Vec::from_iter((0..size).map(|_| Port::default()));
        let random = fastrand::Rng::with_seed(seed);
        Self(Arc::new(Mutex::new(State { random, weather, ports, exposed: BTreeMap::new(), keys: 0 })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("another rank has panicked")
    }

    pub fn network(&self, rank: Rank) -> Network {
        let mut network = Network::new(rank, self.state().ports.len() as u32);
        network.add("sim", Box::new(Endpoint { sim: self.clone(), rank, slot: Vec::new() }));
        network
    }

    pub fn traffic(&self, rank: Rank) -> Traffic {
        self.state().ports[rank as usize].traffic
    }

    /// How many regions are exposed and not yet concealed.
    pub fn exposures(&self) -> usize {
        self.state().exposed.len()
    }

    /// Makes the next poll by `rank` fail.
    pub fn fail(&self, rank: Rank, fault: Fault) {
        self.state().ports[rank as usize].fault = Some(fault);
    }
}

impl State {
    fn chance(&mut self, of: fn(&Weather) -> u8) -> bool {
        self.random.u8(..100) < of(&self.weather)
    }

    /// Decides whether a post of user memory fails, and how.
    fn obstacle(&mut self) -> Option<Post> {
        let retry = self.chance(|weather| weather.retry).then_some(Post::Retry);
        retry.or_else(|| self.chance(|weather| weather.refusal).then_some(Post::Refused))
    }

    fn count(&mut self, rank: Rank, len: usize) {
        let traffic = &mut self.ports[rank as usize].traffic;
        traffic.packets += 1;
        traffic.bytes += len as u64;
    }

    fn enqueue(&mut self, from: Rank, to: Rank, len: usize, item: Item) {
        self.count(from, len);
        self.ports[to as usize].inbox.entry(from).or_default().push_back(item);
    }

    fn finish(&mut self, work: Work) -> Token {
        let (from, to, Transfer { offset, len, token, .. }) = match work {
            Work::Finished(token) => return token,
            Work::Copy { from, to, transfer } => (from, to, transfer),
        };
        for (region, needed) in [(from, Access::Source), (to, Access::Target)] {
            let &(access, room) = self.exposed.get(&region.key).expect("a transfer uses concealed memory");
            assert!(access == needed && offset + len <= room, "a transfer oversteps its region");
        }
        // SAFETY: both regions are exposed, in this process, and cover the range.
        unsafe { copy_within_process(from, to, offset, len) };
        token
    }

    /// Delivers an item, or part of one. Returns what is left of it.
    fn deliver(&mut self, peer: Rank, item: Item, sink: &mut dyn Sink) -> Option<Item> {
        let (mut label, source, mut left, token) = match item {
            Item::Packet(bytes) => {
                sink.packet(peer, &bytes);
                return None;
            }
            Item::Stream { label, source, left, token } => (label, source, left, token),
        };
        let start = std::ptr::with_exposed_provenance(source.address as usize + left.start);
        // SAFETY: the sender keeps the memory until its completion, which is yet to come.
        let mut bytes = unsafe {
            std::slice::from_raw_parts(start, self.random.usize(1..=2 * left.len()).min(left.len()))
        };
        match self.random.bool().then(|| sink.landing(peer, label)).flatten() {
            Some(landing) => {
                bytes = &bytes[..bytes.len().min(landing.len())];
                // SAFETY: the sink has offered this much memory.
                unsafe { landing.cast::<u8>().as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
                sink.landed(peer, label, bytes.len());
            }
            None => sink.piece(peer, label, bytes),
        }
        label.offset += bytes.len() as u64;
        left.start += bytes.len();
        if left.is_empty() {
            self.ports[peer as usize].work.push(Work::Finished(token));
            return None;
        }
        Some(Item::Stream { label, source, left, token })
    }
}

struct Endpoint {
    sim: Sim,
    rank: Rank,
    slot: Vec<u64>,
}

impl Endpoint {
    fn post_copy(&self, from: Region, to: Region, transfer: Transfer) -> Post {
        let mut state = self.sim.state();
        state.obstacle().unwrap_or_else(|| {
            state.count(self.rank, transfer.len);
            state.ports[self.rank as usize].work.push(Work::Copy { from, to, transfer });
            Post::Posted
        })
    }
}

impl Fabric for Endpoint {
    fn card(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, _peer: Rank, _card: &[u8]) -> Result<Limits, Fault> {
        Ok(self.sim.state().weather.limits)
    }

    fn reserve(&mut self, _peer: Rank, len: usize) -> Option<NonNull<u8>> {
        let mut state = self.sim.state();
        assert!(len <= state.weather.limits.packet, "a packet of {len} bytes is over the limit");
        self.slot.resize(len.div_ceil(8), 0);
        (!state.chance(|weather| weather.retry)).then(|| NonNull::from(&mut self.slot[..]).cast())
    }

    fn commit(&mut self, peer: Rank, len: usize, _more: bool) {
        let packet = bytemuck::cast_slice(&self.slot)[..len].to_vec();
        self.sim.state().enqueue(self.rank, peer, len, Item::Packet(packet));
    }

    unsafe fn stream(&mut self, peer: Rank, label: Label, data: NonNull<[u8]>, token: Token) -> Post {
        let mut state = self.sim.state();
        state.obstacle().unwrap_or_else(|| {
            let source = Region { address: data.cast::<u8>().expose_provenance().get() as u64, key: 0 };
            state.enqueue(
                self.rank,
                peer,
                data.len(),
                Item::Stream { label, source, left: 0..data.len(), token },
            );
            Post::Posted
        })
    }

    unsafe fn expose(&mut self, _peer: Rank, memory: NonNull<[u8]>, access: Access) -> Option<Region> {
        let state = &mut *self.sim.state();
        (!state.chance(|weather| weather.refusal)).then(|| {
            state.keys += 1;
            state.exposed.insert(state.keys, (access, memory.len()));
            Region { address: memory.cast::<u8>().expose_provenance().get() as u64, key: state.keys }
        })
    }

    fn conceal(&mut self, region: Region) {
        self.sim.state().exposed.remove(&region.key).expect("a region is concealed twice");
    }

    fn plan(&mut self, _peer: Rank, _source: Region, _target: Region, len: usize) -> Option<usize> {
        let random = &mut self.sim.state().random;
        [None, Some(0), Some(len), Some(random.usize(..=len))][random.usize(..4)]
    }

    unsafe fn read(&mut self, _peer: Rank, transfer: Transfer) -> Post {
        self.post_copy(transfer.remote, transfer.local, transfer)
    }

    unsafe fn write(&mut self, _peer: Rank, transfer: Transfer) -> Post {
        self.post_copy(transfer.local, transfer.remote, transfer)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        let state = &mut *self.sim.state();
        let me = self.rank as usize;
        if let Some(fault) = state.ports[me].fault.take() {
            return Err(fault);
        }
        let mut moved = false;
        for work in std::mem::take(&mut state.ports[me].work) {
            if state.chance(|weather| weather.delay) {
                state.ports[me].work.push(work);
            } else {
                sink.completed(state.finish(work));
                moved = true;
            }
        }
        for (peer, mut items) in std::mem::take(&mut state.ports[me].inbox) {
            while !state.chance(|weather| weather.delay)
                && let Some(item) = items.pop_front()
            {
                moved = true;
                if let Some(rest) = state.deliver(peer, item, sink) {
                    items.push_front(rest);
                }
            }
            if !items.is_empty() {
                state.ports[me].inbox.insert(peer, items);
            }
        }
        Ok(moved)
    }

    /// There is nothing to sleep on, so a waiter keeps polling.
    fn arm(&mut self) -> bool {
        false
    }

    fn descriptor(&self) -> Option<RawFd> {
        None
    }

    fn close(&mut self) -> bool {
        true
    }
}
