//! Which links to try, and when. A host is in one trial at a time, so trials do not slow each other there.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use weft_fabrics::trial::{Speed, Step};

/// The most hosts that each is tried with, so that the time does not grow with the cluster.
const PARTNERS: usize = 8;
/// A host that has worked with none, not even its neighbours, is to blame once it has failed with this many
/// that do work.
const WITNESSES: usize = 2;
/// A link is slow at this many times the usual latency, or this share of the usual bandwidth.
const SLOW_LATENCY: f64 = 3.0;
const SLOW_BANDWIDTH: f64 = 0.5;
/// A host that is short of CPU can account for any latency, and for more of the bandwidth.
const SLOW_WHEN_CROWDED: f64 = 0.25;

/// The host that dials and sends, then the other.
pub type Ends = [usize; 2];

#[derive(Clone)]
pub struct Failure {
    pub step: Step,
    pub why: String,
}

/// One direction between two hosts.
#[derive(Clone)]
pub struct Link {
    pub ends: Ends,
    pub outcome: Result<Speed, Failure>,
}

/// For each fabric, the latency and the bandwidth that the best quarter of its links reach. Half of a small
/// cluster's links can lead to one bad host.
pub struct Usual(HashMap<String, (f64, f64)>);

impl Usual {
    pub fn of(links: &[Link]) -> Self {
        let mut by_fabric: HashMap<_, (Vec<_>, Vec<_>)> = HashMap::new();
        for speed in links.iter().flat_map(|link| &link.outcome) {
            by_fabric.entry(speed.fabric.clone()).or_default().extend([(speed.latency, -speed.bandwidth)]);
        }
        let quartile = |mut values: Vec<f64>| {
            values.sort_by(f64::total_cmp);
            values[values.len() / 4]
        };
        Self(by_fabric.into_iter().map(|(name, all)| (name, (quartile(all.0), -quartile(all.1)))).collect())
    }

    pub fn figures(&self, fabric: &str) -> (f64, f64) {
        self.0[fabric]
    }

    pub fn is_slow(&self, speed: &Speed) -> bool {
        let (latency, bandwidth) = self.figures(&speed.fabric);
        if speed.crowded {
            return speed.bandwidth < SLOW_WHEN_CROWDED * bandwidth;
        }
        speed.bandwidth < SLOW_BANDWIDTH * bandwidth || speed.latency > SLOW_LATENCY * latency
    }
}

#[derive(Default)]
struct Host {
    /// Those that it has yet to dial.
    waiting: VecDeque<usize>,
    /// Those that may wait to dial it.
    callers: Vec<usize>,
    neighbours: [usize; 2],
    /// The host that it is in a trial with.
    partner: Option<usize>,
    /// Whether it has worked with any host in both directions.
    works: bool,
    failed_with: Vec<usize>,
}

#[derive(Default)]
pub struct Plan {
    hosts: HashMap<usize, Host>,
    /// Those that may be able to dial now.
    stirred: BTreeSet<usize>,
    outcomes: HashMap<Ends, Result<Speed, Failure>>,
    lost: HashSet<usize>,
    busy_hosts: usize,
    /// The slow links are being timed again.
    confirming: bool,
}

/// How far apart in the list partners are. Near ones show that a rack is sound within, even around a bad
/// host, and far ones cross the switches above.
fn distances(count: usize, all: bool) -> Vec<usize> {
    if all || count <= PARTNERS + 1 {
        (1..=count / 2).collect()
    } else {
        vec![1, 2, count.isqrt(), count / 2]
    }
}

impl Plan {
    pub fn new(hosts: &[usize], all_pairs: bool) -> Self {
        let (mut plan, count) = (Self::default(), hosts.len());
        for distance in distances(count, all_pairs) {
            for (at, &host) in hosts.iter().enumerate() {
                let partners = [at + distance, at + count - distance].map(|at| hosts[at % count]);
                if distance == 1 {
                    plan.host(host).neighbours = partners;
                }
                plan.add([host, partners[0]]);
                if partners[1] != partners[0] {
                    plan.add([host, partners[1]]);
                }
            }
        }
        plan
    }

    fn host(&mut self, number: usize) -> &mut Host {
        self.hosts.entry(number).or_default()
    }

    fn add(&mut self, [from, to]: Ends) {
        self.host(from).waiting.push_back(to);
        self.host(to).callers.push(from);
        self.stirred.insert(from);
    }

    /// A link to try now. If there is none and no trial runs, the plan is finished.
    pub fn next(&mut self) -> Option<Ends> {
        while let Some(from) = self.stirred.pop_first() {
            let mut waiting = std::mem::take(&mut self.host(from).waiting);
            waiting.retain(|&to| self.is_worth_trying([from, to]));
            let is_free = |host: &usize| self.hosts[host].partner.is_none();
            let to =
                waiting.iter().position(is_free).filter(|_| is_free(&from)).and_then(|at| waiting.remove(at));
            self.host(from).waiting = waiting;
            if let Some(to) = to {
                (self.host(from).partner, self.host(to).partner) = (Some(to), Some(from));
                self.busy_hosts += 2;
                return Some([from, to]);
            }
        }
        if self.confirming || self.busy_hosts > 0 {
            return None;
        }
        self.confirming = true;
        let links = self.finish();
        let usual = Usual::of(&links);
        let slow = links.iter().filter(|link| link.outcome.as_ref().is_ok_and(|speed| usual.is_slow(speed)));
        slow.for_each(|link| self.add(link.ends));
        self.next()
    }

    /// A failure takes seconds, so none is sought that would say nothing new.
    fn is_worth_trying(&self, [from, to]: Ends) -> bool {
        let is_hopeless = |number| {
            let host: &Host = &self.hosts[&number];
            let witnesses = host.failed_with.iter().filter(|other| self.hosts[other].works).count();
            let is_shunned = host.neighbours.iter().all(|other| host.failed_with.contains(other));
            let is_proved = witnesses >= WITNESSES || host.failed_with.len() >= PARTNERS;
            self.lost.contains(&number) || !host.works && is_shunned && is_proved
        };
        !(is_hopeless(from) || is_hopeless(to) || matches!(self.outcomes.get(&[to, from]), Some(Err(_))))
    }

    fn release(&mut self, number: usize) {
        let host = self.hosts.get_mut(&number).expect("it was in the plan");
        (host.partner, self.busy_hosts) = (None, self.busy_hosts - 1);
        self.stirred.extend(host.callers.iter().chain([&number]));
    }

    pub fn record(&mut self, ends @ [from, to]: Ends, mut outcome: Result<Speed, Failure>) {
        let both_ways = outcome.is_ok() && matches!(self.outcomes.get(&[to, from]), Some(Ok(_)));
        for (host, other) in [(from, to), (to, from)] {
            self.release(host);
            self.host(host).works |= both_ways;
            self.host(host).failed_with.extend(outcome.is_err().then_some(other));
        }
        if let (Ok(new), Some(Ok(old))) = (&mut outcome, self.outcomes.get(&ends)) {
            new.crowded |= old.crowded;
            (new.latency, new.bandwidth) = (new.latency.min(old.latency), new.bandwidth.max(old.bandwidth));
        }
        self.outcomes.insert(ends, outcome);
    }

    /// Ends a lost host's trial, and drops its failures, which say nothing of the network.
    pub fn forget(&mut self, number: usize) {
        self.lost.insert(number);
        if let Some(partner) = self.hosts.get(&number).and_then(|host| host.partner) {
            self.release(number);
            self.release(partner);
        }
        self.outcomes.retain(|ends, outcome| outcome.is_ok() || !ends.contains(&number));
    }

    /// The links tried, with the two directions of each pair together.
    pub fn finish(&self) -> Vec<Link> {
        let mut links = Vec::from_iter(
            self.outcomes.iter().map(|(&ends, outcome)| Link { ends, outcome: outcome.clone() }),
        );
        links.sort_by_key(|&Link { ends: [from, to], .. }| (from.min(to), from.max(to), from));
        links
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn speed(microseconds: f64, gigabytes: f64) -> Result<Speed, Failure> {
        let (latency, bandwidth) = (microseconds * 1e-6, gigabytes * 1e9);
        Ok(Speed { fabric: "verbs".into(), latency, crowded: false, bandwidth, detour: None })
    }

    pub fn no_path() -> Result<Speed, Failure> {
        Err(Failure { step: Step::Reaching, why: "no answer".into() })
    }

    /// Returns the links, and the time taken if a trial takes about 10 and a failure 300.
    pub fn play(
        count: usize,
        all: bool,
        mut network: impl FnMut(Ends) -> Result<Speed, Failure>,
    ) -> (Vec<Link>, u32) {
        let (mut plan, mut now) = (Plan::new(&Vec::from_iter(0..count), all), 0);
        let mut running = std::collections::BTreeMap::new();
        let (mut busy, mut random) = (HashSet::new(), fastrand::Rng::with_seed(3));
        loop {
            while let Some(ends) = plan.next() {
                assert!(ends.into_iter().all(|end| busy.insert(end)), "a host is in two trials");
                let outcome = network(ends);
                running.insert((now + if outcome.is_ok() { random.u32(8..12) } else { 300 }, ends), outcome);
            }
            let Some(((time, ends), outcome)) = running.pop_first() else { return (plan.finish(), now) };
            now = time;
            ends.iter().for_each(|end| _ = busy.remove(end));
            plan.record(ends, outcome);
        }
    }

    #[test]
    fn every_pair_is_tried_both_ways_in_a_small_cluster_or_on_request() {
        for (count, all) in (0..=9).map(|count| (count, false)).chain([(10, true), (30, true)]) {
            let (links, _) = play(count, all, |_| speed(1.0, 10.0));
            assert_eq!(links.len(), count * count.saturating_sub(1), "{count} hosts");
        }
    }

    #[test]
    fn the_time_does_not_grow_with_the_cluster() {
        for count in [16, 50, 255, 1024] {
            let (links, time) = play(count, false, |_| speed(1.0, 10.0));
            assert!(links.len() >= count * (PARTNERS - 1) && time <= 280, "{count} hosts took {time}");
            let (_, time) =
                play(count, false, |ends| if ends.contains(&5) { no_path() } else { speed(1.0, 10.0) });
            assert!(time <= 280 + 4 * 300, "{count} hosts, one of them cut off, took {time}");
        }
    }

    #[test]
    fn a_link_that_was_slow_only_once_is_not_slow() {
        let mut first = true;
        let (links, _) =
            play(4, false, |_| if std::mem::take(&mut first) { speed(9.0, 1.0) } else { speed(1.0, 10.0) });
        let usual = Usual::of(&links);
        assert!(links.iter().flat_map(|link| &link.outcome).all(|speed| !usual.is_slow(speed)));
    }
}
