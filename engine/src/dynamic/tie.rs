//! Keeps a bridge open for as long as a communicator or a request needs it.
//!
//! A communicator has at most one bridge, which its offspring inherit. So each process can close its end
//! by itself, whenever it is done.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use weft_fabrics::bridge::{Bridge, Introduction};
use weft_fabrics::{Fault, Rank};

use super::strangers;
use crate::request::State;
use crate::{Engine, Lane, Result};

/// The high bits of every context that is made over a bridge. No rank of a job is high enough to set both.
const MARK: u64 = 3 << 62;
/// A context's bits from this one up are the same for all of one bridge's. The lowest two are not the id's.
const FAMILY_SHIFT: u32 = 50;

static TIES: Mutex<Vec<Arc<Tie>>> = Mutex::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub(super) fn any_held() -> bool {
    COUNT.load(SeqCst) > 0
}

pub struct Tie {
    /// For each of the bridge's members, its peer number.
    numbers: Vec<Rank>,
    peers: Range<Rank>,
    place: u64,
    /// Random, and known to all members, so that ids differ from those of every other bridge.
    salt: u64,
    ids_made: AtomicU64,
}

impl Tie {
    /// Takes a bridge into use, and waits until the other jobs are being watched.
    pub fn new(
        engine: &Engine,
        bridge: Bridge,
        members: &[Introduction],
        place: Rank,
        salt: u64,
    ) -> Result<Arc<Self>, Fault> {
        let mut lane = engine.lock();
        let bridge = lane.network.add_bridge(bridge)?;
        let (numbers, peers) = (bridge.numbers().to_vec(), bridge.peers());
        strangers::enrol(engine.size(), members, &numbers);
        lane.protocol.peers.grow(peers.end);
        lane.moved();
        let is_guarded =
            |lane: &mut Lane| lane.network.bridges.to(peers.start).is_none_or(Bridge::is_guarded);
        engine.wait_holding(lane, |lane| is_guarded(lane).then_some(()));
        let tie = Arc::new(Self { numbers, peers, place: place.into(), salt, ids_made: AtomicU64::new(0) });
        TIES.lock().push(tie.clone());
        COUNT.fetch_add(1, SeqCst);
        Ok(tie)
    }

    /// The tie to a stranger, while it lasts.
    pub fn to(peer: Rank) -> Option<Arc<Self>> {
        TIES.lock().iter().find(|tie| tie.peers.contains(&peer)).cloned()
    }

    pub fn numbers(&self) -> &[Rank] {
        &self.numbers
    }

    /// Whether a context was made over a bridge.
    pub fn marks(context: u64) -> bool {
        context >= MARK
    }

    /// The id of the communicator that the bridge was opened for.
    pub fn first_id(&self) -> u64 {
        MARK | self.salt << 2 & !MARK
    }

    /// An id that no member has used. Each has its own share of them.
    pub fn fresh_id(&self) -> u64 {
        let share = (1 << (FAMILY_SHIFT - 2)) / self.numbers.len() as u64;
        let number = self.place * share + 1 + self.ids_made.fetch_add(1, Relaxed) % (share - 1);
        self.first_id() ^ number << 2
    }

    fn is_needed(&self, lane: &mut Lane) -> bool {
        let protocol = &lane.protocol;
        let is_ours = |context: u64| (context ^ self.first_id()) >> FAMILY_SHIFT == 0;
        protocol.peers.busy.iter().any(|peer| self.peers.contains(peer))
            || protocol.requests.unfinished().any(|(slot, _)| is_ours(slot.envelope.context))
    }

    /// Whether a peer that is still there has yet to get something.
    fn owes(&self, lane: &mut Lane) -> bool {
        let Lane { protocol, network, .. } = lane;
        let is_send = |state| matches!(state, State::Queued | State::Announced | State::Sending);
        let sends = protocol.requests.unfinished().filter(|(slot, _)| is_send(slot.state));
        let mut peers = sends.map(|(_, transit)| transit.peer).chain(protocol.peers.busy.iter().copied());
        peers.any(|peer| {
            self.peers.contains(&peer) && network.bridges.to(peer).is_some_and(|it| !it.has_left(peer))
        })
    }

    fn cut(&self, lane: &mut Lane) {
        lane.protocol.forget(self.peers.clone());
        if let Some(bridge) = lane.network.bridges.to(self.peers.start) {
            bridge.retire();
        }
        COUNT.fetch_sub(1, SeqCst);
    }
}

impl Engine {
    /// Closes the way to each other job that no communicator or request needs any more.
    #[inline]
    pub fn release_other_jobs(&self) {
        if any_held() {
            self.cut_unneeded();
        }
    }

    #[cold]
    fn cut_unneeded(&self) {
        let (engine, mut ties) = (self.first_lane(), TIES.lock());
        if ties.iter().all(|tie| Arc::strong_count(tie) > 1) {
            return;
        }
        let mut lane = engine.lock();
        lane.progress();
        let unneeded = Vec::from_iter(
            ties.extract_if(.., |tie| Arc::strong_count(tie) == 1 && !tie.is_needed(&mut lane)),
        );
        unneeded.iter().for_each(|tie| tie.cut(&mut lane));
        drop(ties);
        lane.progress();
    }

    /// Delivers what other jobs are owed and closes the ways to them, before this one ends.
    pub(crate) fn leave_other_jobs(&self) {
        self.close_ports();
        for tie in std::mem::take(&mut *TIES.lock()) {
            self.first_lane().wait_until(|lane| (!tie.owes(lane)).then(|| tie.cut(lane)));
        }
        self.await_closed_bridges();
    }

    pub(crate) fn await_closed_bridges(&self) {
        self.first_lane().wait_until(|lane| (!lane.network.bridges.are_closing()).then_some(()));
    }
}
