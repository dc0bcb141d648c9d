//! Whether the ranks of a communicator make the same collective calls.
//!
//! As a rank enters a call, it tells the next rank what the call is. Where blocks differ from rank to rank, it
//! also tells each partner what passes between them. Nobody waits for a note, so no call blocks that would not have.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::HashMap;
use weft_datatype::{Basic, Datatype};

use super::buffers::Use;
use super::findings::{Party, Severity};
use super::notes::Note;
use super::origins::Described;
use super::requests::Tracked;
use super::{Check, Checker, Mark, Site};
use crate::collective::Traffic;
use crate::{Collective, Comm, Rank, Request};

/// The datatype of the block that is sent to, or else received from, the peer with an index.
pub type Types<'a> = &'a dyn Fn(bool, usize) -> Option<&'a Datatype>;

/// Its bytes, and the mark of its signature.
type Block = (usize, Mark);

/// What all ranks of a call must agree on.
#[derive(Clone, Default, BorshSerialize, BorshDeserialize)]
struct Header {
    mark: Mark,
    /// As a world rank, if the caller knows it.
    root: Option<Rank>,
    operation: Option<String>,
    block: Option<Block>,
    /// The first rank of the caller's group, and the bytes that each member gets from a reduce-scatter.
    shares: Option<(Rank, Vec<usize>)>,
}

/// What one rank tells another of a call.
#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct Entry {
    context: u64,
    number: u64,
    header: Header,
    blocks: Vec<Block>,
}

/// A call whose notes have not all met this rank's part yet.
#[derive(Default)]
struct Meeting {
    own: Option<Header>,
    /// The ranks to hear from, each with the blocks that it must name.
    expected: BTreeMap<Rank, Vec<Block>>,
    heard: Vec<(Rank, Entry)>,
}

#[derive(Default)]
pub(super) struct Collectives {
    /// How many calls this rank has made in each context.
    pub counts: HashMap<u64, u64>,
    meetings: HashMap<(u64, u64), Meeting>,
    /// Whether the program's latest call is one, or waits for one.
    pub is_latest: bool,
}

/// A collective call that has been announced.
pub struct Entered(Tracked);

impl Check {
    /// Precedes a collective call that moves none of the program's data, such as `MPI_Comm_dup`.
    pub fn together(&self, site: Site, comm: &Comm) {
        self.announce(site, comm, &Traffic::default(), &|_, _| None);
    }

    /// Precedes a collective call.
    pub fn enter_collective(&self, site: Site, collective: &Collective, types: Types) -> Entered {
        let (comm, traffic) = collective.traffic();
        self.announce(site, comm, &traffic, types);
        let reads = traffic.reads.iter().map(|loan| Use::reading(&loan.keep()));
        let uses = reads.chain(traffic.writes.iter().map(|loan| Use::writing(&loan.keep()))).collect();
        let mut tracked = Tracked::new(site);
        (tracked.uses, tracked.is_collective) = (uses, true);
        Entered(tracked)
    }

    /// Runs a blocking collective call.
    pub fn run_collective<R>(&self, Entered(mut tracked): Entered, run: impl FnOnce() -> R) -> R {
        self.engine.lock().checker().activate(&mut tracked, false);
        let result = run();
        self.engine.lock().checker().deactivate(&mut tracked, None);
        result
    }

    /// Follows one that has a request.
    pub fn track_collective(&self, Entered(tracked): Entered, request: Request) {
        self.adopt(request, tracked);
    }

    fn announce(&self, site: Site, comm: &Comm, traffic: &Traffic, types: Types) {
        let (mut lane, everyone) = (self.settled(site), comm.whole());
        // Another job may run unchecked.
        if everyone.group().has_strangers() {
            return;
        }
        let (checker, peers) = lane.protocol.checker_and_peers();
        let mut block = |&(is_sent, index, bytes): &(bool, usize, usize)| {
            let datatype = (bytes > 0).then(|| types(is_sent, index)).flatten();
            (bytes, checker.origins.mark(site, datatype.unwrap_or(Datatype::basic(Basic::Packed))))
        };
        let header = Header {
            mark: block(&(true, 0, 0)).1,
            root: traffic.root,
            operation: traffic.operation.clone(),
            block: traffic.common.as_ref().map(&mut block),
            shares: (!traffic.shares.is_empty())
                .then(|| (comm.group().world_rank(0), traffic.shares.clone())),
        };
        let neighbours = [everyone.rank() + 1, everyone.rank().wrapping_sub(1)];
        let [told, expected] = [0, 1].map(|way| {
            let neighbour = everyone.peers().get(neighbours[way]).map(|rank| (rank, Vec::new()));
            let mut blocks = BTreeMap::from_iter(neighbour);
            let pairs = [&traffic.told, &traffic.expected][way];
            pairs.iter().for_each(|(rank, it)| blocks.entry(*rank).or_default().push(block(it)));
            blocks
        });

        let context = comm.context();
        let count = checker.collectives.counts.entry(context).or_default();
        *count += 1;
        let number = *count;
        for (peer, blocks) in told {
            let marks = blocks.iter().chain(&header.block).map(|block| block.1).chain([header.mark]);
            marks.for_each(|mark| checker.introduce(peers, peer, mark));
            checker.mail.tell(
                peers,
                peer,
                &Note::Entered(Entry { context, number, header: header.clone(), blocks }),
            );
        }
        let meeting = checker.collectives.meetings.entry((context, number)).or_default();
        (meeting.own, meeting.expected) = (Some(header), expected);
        checker.meet((context, number));
        checker.collectives.is_latest = true;
        lane.progress();
    }
}

impl Checker {
    pub(super) fn hear_of_collective(&mut self, peer: Rank, entry: Entry) {
        let call = (entry.context, entry.number);
        self.collectives.meetings.entry(call).or_default().heard.push((peer, entry));
        self.meet(call);
    }

    fn meet(&mut self, call: (u64, u64)) {
        let Some(mut meeting) = self.collectives.meetings.remove(&call) else { return };
        if let Some(own) = &meeting.own {
            for (peer, entry) in meeting.heard.drain(..) {
                self.compare_entry(peer, entry, own, meeting.expected.remove(&peer).unwrap_or_default());
            }
        }
        if meeting.own.is_none() || !meeting.expected.is_empty() {
            self.collectives.meetings.insert(call, meeting);
        }
    }

    fn compare_entry(&mut self, peer: Rank, entry: Entry, ours: &Header, mut blocks: Vec<Block>) {
        let Entry { context, number, header: theirs, blocks: mut their_blocks } = entry;
        let (site, Some(call)) =
            (self.origins.get(ours.mark).site, self.origins.heard.get(&(peer, theirs.mark)))
        else {
            return;
        };
        let both = [&theirs, ours];
        let (what, deeds) = if call.call.trim_end_matches("_c") != site.call.trim_end_matches("_c") {
            ("kind or order", [(); 2].map(|()| format!("is its collective call number {number}")))
        } else if let (Some(one), Some(other)) = (theirs.root, ours.root)
            && one != other
        {
            ("root", [one, other].map(|root| format!("has rank {root} of the job as root")))
        } else if let [Some(one), Some(other)] = both.map(|it| it.operation.as_ref())
            && one != other
        {
            ("operation", [one, other].map(|operation| format!("reduces with {operation}")))
        } else if let [Some(one), Some(other)] = both.map(|it| it.shares.as_ref())
            && one.0 == other.0
            && let Some(rank) = one.1.iter().zip(&other.1).position(|(one, other)| one != other)
        {
            ("size", [one, other].map(|it| format!("gives {} bytes to the rank numbered {rank}", it.1[rank])))
        } else {
            // A topology can join two ranks by several edges, whose order differs at the two ends.
            [&mut their_blocks, &mut blocks]
                .into_iter()
                .for_each(|blocks| blocks.sort_by_key(|block| block.0));
            let is_single = blocks.len() == 1;
            let common = theirs.block.zip(ours.block).map(|pair| (pair, true));
            let pairs = their_blocks.into_iter().zip(blocks).map(|pair| (pair, is_single));
            for ((theirs, ours), compares_types) in common.into_iter().chain(pairs) {
                self.compare_blocks(peer, context, [theirs, ours], compares_types);
            }
            return;
        };
        let on = self.findings.communicator(context);
        let [one, other] = deeds.map(|deed| format!("{deed} on {on}"));
        let parties = [Party::new(peer, &call.site, one), self.findings.own(site, other)];
        self.findings.report(Severity::Fatal, &format!("collective calls differ in {what}"), &parties);
    }

    fn compare_blocks(&mut self, peer: Rank, context: u64, blocks: [Block; 2], compares_types: bool) {
        let [(their_len, their_mark), (len, mark)] = blocks;
        if their_len == len && (!compares_types || self.receives.have_compared((peer, their_mark), mark, len))
        {
            return;
        }
        let Some((theirs, ours, difference)) =
            self.compare_marks((peer, their_mark), mark, len.min(their_len))
        else {
            return;
        };
        if their_len == len && difference.is_none() {
            return;
        }
        let on = self.findings.communicator(context);
        let party = |rank, Described { site, pattern, .. }: &Described, len| {
            let data = if len == 0 { "nothing".into() } else { pattern.describe(len) };
            Party::new(rank, site, format_args!("has a block of {data} on {on}"))
        };
        let parties = [party(peer, &theirs, their_len), party(self.findings.rank(), &ours, len)];
        match difference.filter(|_| their_len == len) {
            Some(difference) => {
                self.findings.report_types("collective calls differ in type", &parties, &difference)
            }
            None => self.findings.report(Severity::Fatal, "collective calls differ in size", &parties),
        }
    }

    /// Every note has arrived.
    pub(super) fn report_unanswered_collectives(&mut self) {
        for ((context, _), Meeting { own, expected, heard }) in
            BTreeMap::from_iter(self.collectives.meetings.drain())
        {
            let (me, on) = (self.findings.rank(), self.findings.communicator(context));
            let deed = |absent| format!("is called on {on}, but never by rank {absent}");
            let theirs = |(peer, entry): &(Rank, Entry)| {
                Some(Party::new(*peer, &self.origins.heard.get(&(*peer, entry.header.mark))?.site, deed(me)))
            };
            let party = match own.zip(expected.keys().next()) {
                Some((own, &absent)) => {
                    Some(self.findings.own(self.origins.get(own.mark).site, deed(absent)))
                }
                None => heard.first().and_then(theirs),
            };
            self.findings.report(
                Severity::Error,
                "a collective call is not made by every rank",
                party.as_slice(),
            );
        }
    }
}
