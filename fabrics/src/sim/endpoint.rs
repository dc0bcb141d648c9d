//! One rank's end of a simulated fabric.

use std::os::fd::RawFd;
use std::ptr::NonNull;

use super::connection::{Copy, Item};
use super::{Sim, State, pair};
use crate::{
    Access, Fabric, Fault, Footprint, Grain, Label, Limits, PACKET_HEADER, Post, Rank, Region, Sink, Token,
    Transfer,
};

pub struct Endpoint {
    sim: Sim,
    rank: Rank,
    fabric: usize,
    slot: Vec<u64>,
}

impl Endpoint {
    pub fn new(sim: Sim, rank: Rank, fabric: usize) -> Self {
        Self { sim, rank, fabric, slot: Vec::new() }
    }

    /// Counts a post, and returns its connection.
    fn admit(&self, state: &mut State, peer: Rank, len: Option<usize>) -> u64 {
        let traffic = &mut state.hosts[self.rank as usize].traffic;
        traffic.packets += u64::from(len.is_some());
        traffic.bytes += len.unwrap_or(0) as u64;
        let id = *state.port(self.rank, self.fabric).open.get(&peer).expect("a post needs a connection");
        state.connection(id).ends_from(self.rank).0.notices = true;
        state.stir(id);
        id
    }

    fn enqueue(&self, state: &mut State, id: u64, item: Item) {
        match (state.connection(id).is_cut, item) {
            (false, item) => state.connection(id).ends_from(self.rank).1.inbox.push_back(item),
            (true, Item::Stream { token, .. }) => {
                state.port(self.rank, self.fabric).ended.push((token, false))
            }
            (true, Item::Packet(_)) => {}
        }
    }

    /// Posts user memory, unless the weather is against it.
    fn post(&self, peer: Rank, len: usize, post: impl FnOnce(&mut State, u64)) -> Post {
        let mut state = self.sim.state();
        if state.chance(|weather| weather.retry) {
            return Post::Retry;
        }
        if state.chance(|weather| weather.refusal) {
            return Post::Refused;
        }
        let id = self.admit(&mut state, peer, Some(len));
        post(&mut state, id);
        Post::Posted
    }

    fn post_copy(&self, peer: Rank, copy: Copy) -> Post {
        self.post(peer, copy.transfer.len, |state, id| {
            state.connection(id).ends_from(self.rank).0.copies.push(copy)
        })
    }
}

impl Fabric for Endpoint {
    fn card(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, _peer: Rank, _card: &[u8]) -> Result<Limits, Fault> {
        Ok(self.sim.state().models[self.fabric].limits)
    }

    fn dial(&mut self, peer: Rank) {
        let mut state = self.sim.state();
        let (now, port) = (state.now, state.port(self.rank, self.fabric));
        if !port.open.contains_key(&peer) {
            port.dials.entry(peer).or_insert(Some(now));
        }
    }

    fn sever(&mut self, peer: Rank) {
        let mut state = self.sim.state();
        state.port(self.rank, self.fabric).dials.remove(&peer);
        if let Some(&id) = state.port(self.rank, self.fabric).open.get(&peer) {
            state.sever(id, self.rank);
        }
        if let Some(&id) = state.newest.get(&pair(self.fabric, self.rank, peer)) {
            state.sever(id, self.rank);
        }
    }

    fn footprint(&self) -> Footprint {
        self.sim.state().models[self.fabric].footprint
    }

    fn reserve(&mut self, _peer: Rank, len: usize) -> Option<NonNull<u8>> {
        let mut state = self.sim.state();
        assert!(len <= state.models[self.fabric].limits.packet, "a packet of {len} bytes is over the limit");
        self.slot.resize(len.div_ceil(8), 0);
        (!state.chance(|weather| weather.retry)).then(|| NonNull::from(&mut self.slot[..]).cast())
    }

    fn commit(&mut self, peer: Rank, len: usize, _more: bool) {
        let mut state = self.sim.state();
        let id = self.admit(&mut state, peer, Some(len).filter(|&len| len >= PACKET_HEADER));
        let mut packet = bytemuck::cast_slice(&self.slot)[..len].to_vec();
        if state.garbling > 0 && state.random.u8(..100) < state.garbling {
            if state.random.u8(..3) == 0 {
                self.enqueue(&mut state, id, Item::Packet(packet.clone()));
            }
            super::garble(&mut state.random, &mut packet, 64);
        }
        self.enqueue(&mut state, id, Item::Packet(packet));
    }

    unsafe fn stream(&mut self, peer: Rank, label: Label, data: NonNull<[u8]>, token: Token) -> Post {
        let source = Region { address: data.cast::<u8>().expose_provenance().get() as u64, key: 0 };
        let item = Item::Stream { label, source, left: 0..data.len(), token };
        self.post(peer, data.len(), |state, id| self.enqueue(state, id, item))
    }

    fn leaves_slots_intact(&self) -> bool {
        true
    }

    unsafe fn expose(&mut self, _peer: Rank, memory: NonNull<[u8]>, access: Access) -> Option<Region> {
        let state = &mut *self.sim.state();
        (!state.chance(|weather| weather.refusal)).then(|| {
            state.keys += 1;
            let start = memory.addr().get();
            state.exposed.insert(state.keys, (self.fabric, access, start..start + memory.len()));
            Region { address: memory.cast::<u8>().expose_provenance().get() as u64, key: state.keys }
        })
    }

    fn grain(&mut self, _peer: Rank) -> Option<Grain> {
        self.sim.state().weather.grain
    }

    fn conceal(&mut self, region: Region) {
        let (owner, ..) = self.sim.state().exposed.remove(&region.key).expect("a region is concealed twice");
        assert_eq!(owner, self.fabric, "a region is concealed by another fabric");
    }

    fn plan(&mut self, _peer: Rank, _source: Region, _target: Region, len: usize) -> Option<usize> {
        let random = &mut self.sim.state().random;
        [None, Some(0), Some(len), Some(random.usize(..=len))][random.usize(..4)]
    }

    unsafe fn read(&mut self, peer: Rank, transfer: Transfer) -> Post {
        self.post_copy(peer, Copy { from: transfer.remote, to: transfer.local, transfer })
    }

    unsafe fn write(&mut self, peer: Rank, transfer: Transfer) -> Post {
        self.post_copy(peer, Copy { from: transfer.local, to: transfer.remote, transfer })
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        let (state, rank, fabric) = (&mut *self.sim.state(), self.rank, self.fabric);
        if let Some(fault) = state.port(rank, fabric).fault.take() {
            return Err(fault);
        }
        let mut moved = false;
        for (token, succeeded) in std::mem::take(&mut state.port(rank, fabric).ended) {
            if state.chance(|weather| weather.delay) {
                state.port(rank, fabric).ended.push((token, succeeded));
            } else {
                if succeeded {
                    sink.completed(token)
                } else {
                    sink.failed(token)
                }
                moved = true;
            }
        }
        for id in std::mem::take(&mut state.port(rank, fabric).busy) {
            moved |= state.serve(id, rank, sink);
        }
        for peer in Vec::from_iter(state.port(rank, fabric).dials.keys().copied()) {
            moved |= !state.chance(|weather| weather.delay) && state.pursue(rank, fabric, peer, sink);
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
