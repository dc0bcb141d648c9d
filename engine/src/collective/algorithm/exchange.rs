//! Blocks that go from one rank straight to another, each of a length that only those two need know.
//!
//! Within a node they are posted a window at a time, in rounds that follow from the distance between the
//! two members. The first post gives the block's length, or says that it comes as a message.

use std::collections::HashMap;

use crate::collective::board::{LONGEST_POST, OPEN_ROUNDS, ROUNDS_PER_CALL, ring_bytes};
use crate::collective::planner::Planner;
use crate::collective::schedule::{BY_MESSAGE, Readers, Span, Step};
use crate::collective::table::HANDFUL;
use crate::collective::team::{Reach, Team};

/// A world rank, and the block for it or from it.
pub type Edge = (u32, Span);

/// A shorter window is quicker to copy for each of its readers than to post once for all.
const SHORTEST_REPOSTED: usize = 8 << 10;

/// The most members whose boards carry exchanges.
const MOST_MEMBERS: usize = OPEN_ROUNDS;

/// The edges to or from each other member, if this one has `blocks`.
pub fn with_others(team: &Team, blocks: &[Span]) -> Vec<Edge> {
    team.others().filter_map(|member| Some((team.rank(member), *blocks.get(member)?))).collect()
}

/// The bytes in a window on a node of this size, and in the longest block that its boards carry.
pub fn limits(members: usize) -> (usize, usize) {
    let others = (members - 1).max(1);
    let window = (ring_bytes(members) / 2 / others / 128 * 128).clamp(128, LONGEST_POST);
    let windows = if members <= HANDFUL { ROUNDS_PER_CALL as usize / others } else { 1 };
    (window, if members <= MOST_MEMBERS { windows * window } else { 0 })
}

/// A block that travels within the node.
struct Near {
    member: usize,
    /// Its first round.
    round: usize,
    block: Span,
}

/// Parts the edges into those that the boards serve, in order of round, and the rest.
fn part(node: &Team, edges: &[Edge], outwards: bool) -> (Vec<Near>, Vec<Edge>) {
    let used = edges.iter().copied().filter(|(_, block)| block.len > 0);
    if node.reach == Reach::Messages || node.size() > MOST_MEMBERS {
        return (Vec::new(), used.collect());
    }
    let range = node.ranks.as_range();
    let listed: HashMap<_, _> = node.ranks.iter().zip(0..).take_while(|_| range.is_none()).collect();
    let member_of = |rank: u32| match &range {
        Some(range) => range.contains(&rank).then(|| (rank - range.start) as usize),
        None => listed.get(&rank).copied(),
    };
    let mut counts = vec![0u32; node.size()];
    edges.iter().filter_map(|&(rank, _)| member_of(rank)).for_each(|member| counts[member] += 1);
    let (mut near, mut far) = (Vec::new(), Vec::new());
    for (rank, block) in used {
        // Repeated edges pair up by the order of their messages.
        match member_of(rank).filter(|&member| member != node.me && counts[member] == 1) {
            Some(member) => {
                let (writer, reader) = if outwards { (node.me, member) } else { (member, node.me) };
                near.push(Near { member, round: (reader + node.size() - writer) % node.size() - 1, block });
            }
            None => far.push((rank, block)),
        }
    }
    near.sort_unstable_by_key(|edge| edge.round);
    (near, far)
}

/// Sends and receives all the blocks, and meanwhile copies `own`. Every member of the node calls it.
/// A block may be replaced by the one that arrives if the boards carry both.
pub fn exchange(p: &mut Planner, sends: &[Edge], receives: &[Edge], own: Option<(Span, Span)>) {
    let node = p.node.clone();
    let ((near_sends, far_sends), (near_receives, far_receives)) =
        (part(&node, sends, true), part(&node, receives, false));
    far_sends.into_iter().for_each(|(peer, from)| p.message(Step::Send { peer, from }));
    far_receives.into_iter().for_each(|(peer, into)| p.message(Step::Receive { peer, into }));

    let (width, longest) = limits(node.size());
    let windows = |edge: &Near| edge.block.len.min(longest).div_ceil(width);
    let levels = near_sends.iter().chain(&near_receives).map(windows).max().unwrap_or(1);
    // Members do not know how many rounds the others need, so all take the most.
    let first = p.take_rounds(longest / width * (node.size() - 1));
    let round = |edge: &Near, level: usize| first + (edge.round + level * (node.size() - 1)) as u32;
    let lengths = p.scratch(size_of::<u32>() * near_receives.len());
    // A post waits for room only on posts that this member's readers can take without more from it.
    let lead = p.lead(near_sends.len().max(1) * width);
    for level in 0..levels + lead {
        let window = level * width..(level + 1) * width;
        let mut last = None;
        for edge in near_sends.iter().filter(|edge| level < windows(edge)) {
            let (round, readers, block) = (round(edge, level), Readers::one(edge.member), edge.block);
            let (from, label) = (block.part(window.clone()), block.len as u32);
            if block.len <= longest {
                let repeats = last.replace(from) == Some(from) && from.len >= SHORTEST_REPOSTED;
                p.push(if repeats {
                    Step::Repost { round, readers, label }
                } else {
                    Step::Post { round, from, readers, label }
                });
            } else if level == 0 {
                p.push(Step::Post { round, from: block.first(0), readers, label: BY_MESSAGE });
                p.message(Step::Send { peer: node.rank(edge.member), from: block });
            }
        }
        match own {
            Some((from, to)) if level < levels && from != to => {
                let rest = window.start..if level + 1 < levels { window.end } else { usize::MAX };
                p.copy(from.part(rest.clone()), to.part(rest));
            }
            _ => {}
        }
        let Some(level) = level.checked_sub(lead) else { continue };
        // With the lowest round last, one release serves them all.
        for (index, edge) in near_receives.iter().enumerate().rev().filter(|(_, edge)| level < windows(edge))
        {
            p.message(Step::Take {
                member: edge.member as u32,
                round: round(edge, level),
                into: edge.block,
                window: [level * width, (level + 1) * width].map(|offset| offset as u32),
                length: (lengths.offset + index * size_of::<u32>()) as u32,
            });
        }
    }
    p.wait();
}
