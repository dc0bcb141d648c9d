//! Picks each collective's algorithm, from nothing but what all its ranks know.

use std::fmt;

use super::board::{LONGEST_POST, OPEN_ROUNDS};
use super::shape::Operation::{self, *};
use super::team::Reach::{self, *};
use crate::{Class, Error, Result};
use Algorithm::*;

/// The setting that overrides the table, such as `allreduce=rabenseifner,bcast=tree`.
const SETTING: &str = weft_settings::COLLECTIVES.entry.name;

const ANY: usize = usize::MAX;
const KIB: usize = 1 << 10;
const SHARED: &[Reach] = &[Boards, Crowded];
const ALL: &[Reach] = &[Messages, Nodes, Boards, Crowded];

/// The most ranks that all read each other's boards.
pub const HANDFUL: usize = 16;

/// An operation, where the rule holds, the most ranks, the most bytes, and the algorithm.
/// Bytes are those of the vector, or of one rank's mean block.
type Rule = (Operation, &'static [Reach], usize, usize, Algorithm);

/// The first rule that fits the call, and whose algorithm can serve it, wins.
#[rustfmt::skip]
const RULES: &[Rule] = &[
    (Barrier,       SHARED,     ANY,     ANY,       SharedFlat),
    (Barrier,       &[Nodes],   ANY,     ANY,       TwoLevel),
    (Barrier,       ALL,        ANY,     ANY,       Dissemination),

    (Broadcast,     SHARED,     ANY,     ANY,       SharedTree),
    (Broadcast,     &[Nodes],   ANY,     ANY,       TwoLevel),
    (Broadcast,     ALL,        2,       ANY,       Tree),
    (Broadcast,     ALL,        ANY,     256 * KIB, Tree),
    (Broadcast,     ALL,        ANY,     ANY,       Split),

    (Reduce,        SHARED,     2,       ANY,       SharedFlat),
    (Reduce,        SHARED,     HANDFUL, 4 * KIB,   SharedFlat),
    (Reduce,        &[Crowded], HANDFUL, ANY,       SharedChain),
    (Reduce,        SHARED,     ANY,     64 * KIB,  SharedTree),
    (Reduce,        SHARED,     ANY,     ANY,       SharedChain),
    (Reduce,        SHARED,     ANY,     ANY,       SharedTree),
    (Reduce,        &[Nodes],   ANY,     ANY,       TwoLevel),
    (Reduce,        ALL,        2,       ANY,       Tree),
    (Reduce,        ALL,        ANY,     64 * KIB,  Tree),
    (Reduce,        ALL,        ANY,     ANY,       Split),

    (Allreduce,     SHARED,     2,       ANY,       SharedFlat),
    (Allreduce,     SHARED,     HANDFUL, 2 * KIB,   SharedFlat),
    (Allreduce,     SHARED,     ANY,     64 * KIB,  Tree),
    (Allreduce,     SHARED,     HANDFUL, ANY,       SharedRing),
    (Allreduce,     SHARED,     ANY,     256 * KIB, Tree),
    (Allreduce,     SHARED,     ANY,     ANY,       SharedRing),
    (Allreduce,     &[Boards],  ANY,     ANY,       Split),
    (Allreduce,     &[Crowded], ANY,     ANY,       Tree),
    (Allreduce,     &[Nodes],   ANY,     ANY,       TwoLevel),
    (Allreduce,     ALL,        ANY,     16 * KIB,  Doubling),
    (Allreduce,     ALL,        ANY,     1024 * KIB, Rabenseifner),
    (Allreduce,     ALL,        HANDFUL, ANY,       Split),
    (Allreduce,     ALL,        ANY,     ANY,       Rabenseifner),

    (Scan,          SHARED,     HANDFUL, KIB,       SharedFlat),
    (Scan,          SHARED,     HANDFUL, ANY,       SharedChain),
    (Scan,          ALL,        ANY,     64 * KIB,  Doubling),
    (Scan,          SHARED,     ANY,     ANY,       SharedChain),
    (Scan,          ALL,        ANY,     ANY,       Doubling),

    (ReduceScatter, SHARED,     2,       ANY,       SharedFlat),
    (ReduceScatter, SHARED,     HANDFUL, 16 * KIB,  SharedFlat),
    (ReduceScatter, ALL,        4,       KIB,       Pairwise),
    (ReduceScatter, &[Nodes, Messages], ANY, KIB,   Halving),
    (ReduceScatter, ALL,        ANY,     KIB,       Tree),
    (ReduceScatter, SHARED,     ANY,     ANY,       SharedRing),
    (ReduceScatter, SHARED,     HANDFUL, ANY,       SharedFlat),
    (ReduceScatter, ALL,        ANY,     ANY,       Pairwise),

    (Gather,        SHARED,     ANY,     ANY,       SharedFlat),
    (Gather,        ALL,        HANDFUL, ANY,       Direct),
    (Gather,        ALL,        ANY,     KIB,       Tree),
    (Gather,        ALL,        ANY,     ANY,       Direct),

    (Scatter,       SHARED,     ANY,     ANY,       SharedFlat),
    (Scatter,       ALL,        HANDFUL, ANY,       Direct),
    (Scatter,       ALL,        ANY,     KIB,       Tree),
    (Scatter,       ALL,        ANY,     ANY,       Direct),

    (Allgather,     SHARED,     HANDFUL, ANY,       SharedFlat),
    (Allgather,     &[Nodes],   ANY,     4 * KIB,   TwoLevel),
    (Allgather,     ALL,        3,       ANY,       Direct),
    (Allgather,     ALL,        ANY,     4 * KIB,   Bruck),
    (Allgather,     SHARED,     ANY,     ANY,       SharedFlat),
    (Allgather,     ALL,        ANY,     ANY,       Ring),

    (Alltoall,      SHARED,     HANDFUL, ANY,       SharedFlat),
    (Alltoall,      ALL,        4,       32 * KIB,  Direct),
    (Alltoall,      ALL,        ANY,     256,       Bruck),
    (Alltoall,      ALL,        ANY,     32 * KIB,  Direct),
    (Alltoall,      ALL,        ANY,     ANY,       Pairwise),
];

pub const OPERATIONS: [(Operation, &str); 10] = [
    (Barrier, "barrier"),
    (Broadcast, "bcast"),
    (Reduce, "reduce"),
    (Allreduce, "allreduce"),
    (Scan, "scan"),
    (ReduceScatter, "reduce_scatter"),
    (Gather, "gather"),
    (Scatter, "scatter"),
    (Allgather, "allgather"),
    (Alltoall, "alltoall"),
];

/// Each is described where its operation is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Bruck,
    Direct,
    Dissemination,
    Doubling,
    Halving,
    Pairwise,
    Rabenseifner,
    Ring,
    SharedChain,
    SharedFlat,
    SharedRing,
    SharedTree,
    Split,
    Tree,
    TwoLevel,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        match self {
            Bruck => "bruck",
            Direct => "direct",
            Dissemination => "dissemination",
            Doubling => "doubling",
            Halving => "halving",
            Pairwise => "pairwise",
            Rabenseifner => "rabenseifner",
            Ring => "ring",
            SharedChain => "shared-chain",
            SharedFlat => "shared-flat",
            SharedRing => "shared-ring",
            SharedTree => "shared-tree",
            Split => "split",
            Tree => "tree",
            TwoLevel => "two-level",
        }
    }

    fn can_serve(self, operation: Operation, call: &Situation) -> bool {
        // A post may hold a cell for every rank, each of an element or a cache line at least.
        let boards = call.reach.has_boards() && call.unit.max(64) * call.ranks <= LONGEST_POST;
        match self {
            SharedFlat | SharedTree => boards,
            SharedChain => boards && (call.commutative || operation == Scan),
            SharedRing => boards && call.commutative && call.ranks < OPEN_ROUNDS,
            Halving => call.commutative,
            TwoLevel => call.reach == Nodes && (call.commutative || call.consecutive),
            _ => true,
        }
    }
}

pub struct Situation {
    pub ranks: usize,
    pub reach: Reach,
    pub bytes: usize,
    pub commutative: bool,
    /// Whether each node holds consecutive ranks.
    pub consecutive: bool,
    pub unit: usize,
}

/// The rules, behind the user's own.
#[derive(Debug, Clone, Default)]
pub struct Table {
    overrides: Vec<Rule>,
}

impl Table {
    pub fn parse(setting: &str) -> Result<Self> {
        let entries = setting.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        Ok(Self { overrides: entries.map(parse_override).collect::<Result<_>>()? })
    }

    pub fn choose(&self, operation: Operation, call: &Situation) -> Algorithm {
        let fits = |&&(ruled, reach, ranks, bytes, algorithm): &&Rule| {
            ruled == operation
                && reach.contains(&call.reach)
                && call.ranks <= ranks
                && call.bytes <= bytes
                && algorithm.can_serve(operation, call)
        };
        self.rules().find(fits).expect("each operation's last rule serves any call").4
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.overrides.iter().chain(RULES)
    }
}

/// The algorithms that an operation has.
pub fn algorithms(operation: Operation) -> Vec<Algorithm> {
    let mut found: Vec<_> = RULES.iter().filter(|rule| rule.0 == operation).map(|rule| rule.4).collect();
    found.sort_by_key(|algorithm| algorithm.name());
    found.dedup();
    found
}

fn parse_override(entry: &str) -> Result<Rule> {
    let refuse = |why: String| Error::new(Class::Arg, format!("{SETTING} has '{entry}', but {why}"));
    let Some((name, wanted)) = entry.split_once('=') else {
        return Err(refuse("an entry looks like allreduce=doubling".into()));
    };
    let Some(&(operation, name)) = OPERATIONS.iter().find(|known| known.1.eq_ignore_ascii_case(name.trim()))
    else {
        return Err(refuse(format!("the collectives are {}", OPERATIONS.map(|known| known.1).join(", "))));
    };
    let known = algorithms(operation);
    match known.iter().find(|algorithm| algorithm.name().eq_ignore_ascii_case(wanted.trim())) {
        Some(&algorithm) => Ok((operation, ALL, ANY, ANY, algorithm)),
        None => {
            let names: Vec<_> = known.iter().map(|algorithm| algorithm.name()).collect();
            Err(refuse(format!("the algorithms for {name} are {}", names.join(", "))))
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |[name, place, ranks, bytes, algorithm]: [&str; 5]| {
            writeln!(f, "{name:<15} {place:<21} {ranks:>11} {bytes:>11}  {algorithm}")
        };
        row(["collective", "where", "ranks up to", "bytes up to", "algorithm"])?;
        let limit = |most: usize| if most == ANY { "any".into() } else { most.to_string() };
        for (operation, name) in OPERATIONS {
            for &(_, reach, ranks, bytes, algorithm) in self.rules().filter(|rule| rule.0 == operation) {
                let place = match reach {
                    [Nodes] => "shared nodes",
                    [Boards] => "one node, a core each",
                    [Crowded] => "one node, crowded",
                    [Boards, Crowded] => "one node",
                    _ => "anywhere",
                };
                row([name, place, &limit(ranks), &limit(bytes), algorithm.name()])?;
            }
        }
        Ok(())
    }
}
