//! A seeded network inside one process, for tests. It delays, refuses, reorders across peers, finishes
//! transfers late, breaks where it is told to, and panics on what hardware would reject.

mod connection;
mod endpoint;
mod garble;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use self::connection::Connection;
use self::endpoint::Endpoint;
pub use self::garble::garble;
use crate::paths::{Paths, World};
use crate::{Access, Fabric, Fault, Footprint, Grain, Limits, Network, Rank, Token};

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
    pub grain: Option<Grain>,
}

impl Weather {
    /// No retries, delays or refusals.
    pub const CALM: Self = Self {
        limits: Limits { packet: 8 << 10, eager: 8 << 10, stream: usize::MAX, slice: 8 << 10 },
        retry: 0,
        delay: 0,
        refusal: 0,
        grain: None,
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
            grain: random.bool().then(|| Grain {
                piece: random.usize(1000..10_000),
                run: 500,
                writes: random.bool(),
            }),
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

/// A fabric to imitate.
#[derive(Debug, Clone, Copy)]
pub struct Model {
    pub name: &'static str,
    pub limits: Limits,
    pub footprint: Footprint,
}

/// What becomes of a dial.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outage {
    Refusing,
    Silent,
}

/// One rank's end of one fabric.
#[derive(Default)]
struct Port {
    /// The connection that this end knows as open, by peer.
    open: BTreeMap<Rank, u64>,
    /// When each dial began, until it is reported silent.
    dials: BTreeMap<Rank, Option<Duration>>,
    /// The connections that may have something for this end.
    busy: BTreeSet<u64>,
    /// Posts that are over, and whether each has succeeded.
    ended: Vec<(Token, bool)>,
    fault: Option<Fault>,
}

#[derive(Default)]
struct Host {
    ports: Vec<Port>,
    traffic: Traffic,
    most_connections: usize,
}

struct State {
    random: fastrand::Rng,
    weather: Weather,
    models: Vec<Model>,
    hosts: Vec<Host>,
    connections: BTreeMap<u64, Connection>,
    /// The newest connection of each pair, and the outages, by fabric, lower rank and higher rank.
    newest: BTreeMap<(usize, Rank, Rank), u64>,
    outages: BTreeMap<(usize, Rank, Rank), Outage>,
    /// Each region's fabric, access and addresses.
    exposed: BTreeMap<u64, (usize, Access, std::ops::Range<usize>)>,
    keys: u64,
    /// The chance, out of 100, that a packet is damaged or sent twice.
    garbling: u8,
    now: Duration,
    warnings: Vec<String>,
}

fn pair(fabric: usize, one: Rank, other: Rank) -> (usize, Rank, Rank) {
    (fabric, one.min(other), one.max(other))
}

#[derive(Clone)]
pub struct Sim(Arc<Mutex<State>>);

impl Sim {
    /// One fabric, with the weather's limits and no cap on connections.
    pub fn new(size: u32, seed: u64, weather: Weather) -> Self {
        let footprint = Footprint { shared: 0, per_connection: 0, connections: usize::MAX };
        Self::with_fabrics(size, seed, weather, &[Model { name: "sim", limits: weather.limits, footprint }])
    }

    pub fn with_fabrics(size: u32, seed: u64, weather: Weather, models: &[Model]) -> Self {
        let host = |_| Host { ports: models.iter().map(|_| Port::default()).collect(), ..Host::default() };
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            weather,
            models: models.into(),
            hosts: (0..size).map(host).collect(),
            connections: BTreeMap::new(),
            newest: BTreeMap::new(),
            outages: BTreeMap::new(),
            exposed: BTreeMap::new(),
            keys: 0,
            garbling: 0,
            now: Duration::ZERO,
            warnings: Vec::new(),
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("another rank has panicked")
    }

    pub fn network(&self, rank: Rank) -> Network {
        let state = self.state();
        let endpoint = |(fabric, model): (usize, &Model)| {
            (model.name, Box::new(Endpoint::new(self.clone(), rank, fabric)) as Box<dyn Fabric>)
        };
        let (size, fabrics) =
            (state.hosts.len() as u32, state.models.iter().enumerate().map(endpoint).collect());
        drop(state);
        let mut network = Network::new(rank, size);
        network.paths = Some(Box::new(Paths::new(rank, size, fabrics, Box::new(self.clone()))));
        network
    }

    pub fn traffic(&self, rank: Rank) -> Traffic {
        self.state().hosts[rank as usize].traffic
    }

    /// The most connections that `rank` has had open at once.
    pub fn most_connections(&self, rank: Rank) -> usize {
        self.state().hosts[rank as usize].most_connections
    }

    /// How many regions are exposed and not yet concealed.
    pub fn exposures(&self) -> usize {
        self.state().exposed.len()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.state().warnings.clone()
    }

    /// The clock stands still but for this.
    pub fn wait(&self, time: Duration) {
        self.state().now += time;
    }

    /// From now on, damages or repeats packets with a chance out of 100, as a peer gone wrong might.
    pub fn garble(&self, chance: u8) {
        self.state().garbling = chance;
    }

    /// Makes the next poll of `rank`'s first fabric fail.
    pub fn fail(&self, rank: Rank, fault: Fault) {
        self.state().hosts[rank as usize].ports[0].fault = Some(fault);
    }

    /// Breaks the connection between two ranks, if there is one. With an `outage`, no other can be made.
    pub fn cut(&self, fabric: usize, one: Rank, other: Rank, outage: Option<Outage>) {
        let (mut state, pair) = (self.state(), pair(fabric, one, other));
        state.outages.extend(outage.map(|outage| (pair, outage)));
        if let Some(&id) = state.newest.get(&pair) {
            state.cut(id);
        }
    }

    /// Ends every outage.
    pub fn mend(&self) {
        self.state().outages.clear();
    }
}

impl World for Sim {
    fn cards(&mut self, _peer: Rank) -> Result<Vec<Option<Vec<u8>>>, Fault> {
        Ok(vec![Some(Vec::new()); self.state().models.len()])
    }

    fn name(&mut self, rank: Rank) -> String {
        format!("rank {rank}")
    }

    fn warn(&mut self, _topic: &str, text: &str) {
        self.state().warnings.push(text.into());
    }

    fn now(&self) -> Duration {
        self.state().now
    }

    fn wake_within(&self, _delay: Duration) {}
}

impl State {
    fn chance(&mut self, of: fn(&Weather) -> u8) -> bool {
        self.random.u8(..100) < of(&self.weather)
    }

    fn port(&mut self, rank: Rank, fabric: usize) -> &mut Port {
        &mut self.hosts[rank as usize].ports[fabric]
    }
}
