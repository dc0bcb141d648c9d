//! Makes a bridge look like one fabric, by translating between peer numbers and its members' places.

use std::os::fd::RawFd;
use std::ptr::NonNull;

use super::{Bridge, POLLS_PER_CLOCK};
use crate::{Access, Fabric, Fault, Grain, Label, Limits, Post, Rank, Region, Sink, Token, Transfer};

impl Bridge {
    fn towards(&mut self, peer: Rank) -> (&mut dyn Fabric, Rank) {
        let member = self.member(peer);
        (self.network.fabric(member), member)
    }
}

impl Fabric for Bridge {
    fn card(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, peer: Rank, _card: &[u8]) -> Result<Limits, Fault> {
        self.network.connect(self.member(peer))
    }

    fn reserve(&mut self, peer: Rank, len: usize) -> Option<NonNull<u8>> {
        let (fabric, member) = self.towards(peer);
        fabric.reserve(member, len)
    }

    fn commit(&mut self, peer: Rank, len: usize, more: bool) {
        let (fabric, member) = self.towards(peer);
        fabric.commit(member, len, more);
    }

    unsafe fn stream(&mut self, peer: Rank, label: Label, data: NonNull<[u8]>, token: Token) -> Post {
        let (fabric, member) = self.towards(peer);
        // SAFETY: promised by the caller.
        unsafe { fabric.stream(member, label, data, token) }
    }

    unsafe fn expose(&mut self, peer: Rank, memory: NonNull<[u8]>, access: Access) -> Option<Region> {
        let (fabric, member) = self.towards(peer);
        // SAFETY: promised by the caller.
        let region = unsafe { fabric.expose(member, memory, access) }?;
        let is_neighbour = self.network.shm.as_ref().is_some_and(|shm| shm.is_linked(member));
        // The heap lies in the job's own file, which the other job does not hold.
        Some(if is_neighbour { Region { key: crate::shm::PRIVATE, ..region } } else { region })
    }

    fn grain(&mut self, peer: Rank) -> Option<Grain> {
        let (fabric, member) = self.towards(peer);
        fabric.grain(member)
    }

    fn conceal(&mut self, region: Region) {
        self.network.fabric(self.addressed).conceal(region);
    }

    fn plan(&mut self, peer: Rank, source: Region, target: Region, len: usize) -> Option<usize> {
        let (fabric, member) = self.towards(peer);
        fabric.plan(member, source, target, len)
    }

    unsafe fn read(&mut self, peer: Rank, transfer: Transfer) -> Post {
        let (fabric, member) = self.towards(peer);
        // SAFETY: promised by the caller.
        unsafe { fabric.read(member, transfer) }
    }

    unsafe fn write(&mut self, peer: Rank, transfer: Transfer) -> Post {
        let (fabric, member) = self.towards(peer);
        // SAFETY: promised by the caller.
        unsafe { fabric.write(member, transfer) }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool, Fault> {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_CLOCK) {
            self.do_round();
        }
        let sink = (!self.closing).then_some(sink);
        let moved = self.network.poll(&mut Relay { sink, numbers: &self.numbers });
        if self.closing {
            // Nothing more is wanted from the other jobs.
            return Ok(moved.unwrap_or(false));
        }
        self.fault.take().map_or(moved, Err)
    }

    fn arm(&mut self) -> bool {
        self.do_round();
        self.fault.is_none() && self.network.arm()
    }

    fn descriptor(&self) -> Option<RawFd> {
        None
    }

    fn close(&mut self) -> bool {
        self.network.close()
    }
}

/// With no sink, it drops what arrives.
struct Relay<'a, 's> {
    sink: Option<&'a mut (dyn Sink + 's)>,
    numbers: &'a [Rank],
}

impl Relay<'_, '_> {
    fn pass<T>(&mut self, member: Rank, call: impl FnOnce(&mut dyn Sink, Rank) -> T) -> Option<T> {
        Some(call(self.sink.as_deref_mut()?, self.numbers[member as usize]))
    }
}

impl Sink for Relay<'_, '_> {
    fn packet(&mut self, member: Rank, bytes: &[u8]) -> bool {
        self.pass(member, |sink, peer| sink.packet(peer, bytes)).unwrap_or(true)
    }

    fn piece(&mut self, member: Rank, label: Label, bytes: &[u8]) {
        self.pass(member, |sink, peer| sink.piece(peer, label, bytes));
    }

    fn landing(&mut self, member: Rank, label: Label) -> Option<NonNull<[u8]>> {
        self.pass(member, |sink, peer| sink.landing(peer, label))?
    }

    fn landed(&mut self, member: Rank, label: Label, len: usize) {
        self.pass(member, |sink, peer| sink.landed(peer, label, len));
    }

    fn completed(&mut self, token: Token) {
        if let Some(sink) = &mut self.sink {
            sink.completed(token);
        }
    }

    fn failed(&mut self, token: Token) {
        if let Some(sink) = &mut self.sink {
            sink.failed(token);
        }
    }

    fn rerouted(&mut self, member: Rank) {
        self.pass(member, |sink, peer| sink.rerouted(peer));
    }
}
