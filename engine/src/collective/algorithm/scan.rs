//! Prefix reductions. An exclusive one leaves member 0's output alone.

use super::distances;
use super::reduce::operands;
use crate::collective::board::LONGEST_POST;
use crate::collective::planner::Planner;
use crate::collective::schedule::{Readers, Span};
use crate::collective::shape::Operation;
use crate::collective::table::Algorithm;
use crate::collective::team::Team;

pub fn scan(p: &mut Planner, team: &Team, input: Span, output: Span, inclusive: bool) {
    match p.choose(Operation::Scan, team, input.len) {
        Algorithm::SharedFlat => shared_flat(p, team, input, output, inclusive),
        Algorithm::SharedChain => shared_chain(p, team, input, output, inclusive),
        _ => doubling(p, team, input, output, inclusive),
    }
}

/// Each round doubles the run of members, ending at this one, whose sum it holds.
fn doubling(p: &mut Planner, team: &Team, input: Span, output: Span, inclusive: bool) {
    let stage = p.scratch(input.len);
    let running = if inclusive { output } else { p.scratch(input.len) };
    let mut sum = input;
    for distance in distances(2, team.size()) {
        if team.me + distance < team.size() {
            p.send(team, team.me + distance, sum);
        }
        if team.me < distance {
            continue;
        }
        p.receive(team, team.me - distance, stage);
        p.wait();
        if inclusive || team.me + 2 * distance < team.size() {
            p.reduce(stage, sum, running);
            sum = running;
        }
        match (inclusive, distance) {
            (true, _) => {}
            (false, 1) => p.copy(stage, output),
            (false, _) => p.reduce(stage, output, output),
        }
    }
    if inclusive {
        p.copy(sum, output);
    }
    p.wait();
}

/// Everyone posts once, and reduces the posts of those before it.
fn shared_flat(p: &mut Planner, team: &Team, input: Span, output: Span, inclusive: bool) {
    let (later, count) = (team.size() - team.me - 1, team.me + usize::from(inclusive));
    for round in p.rounds(input.len) {
        if later > 0 {
            p.post(round.number, round.of(input), Readers::new(team.me + 1, 1, later));
        }
        if count > 0 {
            p.fold(&operands(team, &round, input, count), round.of(output));
        }
    }
}

/// Member 0 posts its input, and the others add theirs to it in turn.
fn shared_chain(p: &mut Planner, team: &Team, input: Span, output: Span, inclusive: bool) {
    let is_last = team.me + 1 == team.size();
    // In place, an exclusive scan's result must wait elsewhere until the input has been used.
    let stage = (!inclusive && input == output).then(|| p.scratch(LONGEST_POST.min(input.len)));
    for round in p.rounds(input.len) {
        let (sum, mine, out) = (round.by(0), round.of(input), round.of(output));
        if team.me == 0 {
            p.post(round.number, mine, team.all_others());
            p.copy(if inclusive { mine } else { out }, out);
            continue;
        }
        p.await_post(round.by(team.me - 1).first(0));
        if is_last {
            p.fold(&[sum, mine][..1 + usize::from(inclusive)], out);
            continue;
        }
        let result = stage.map_or(out, |stage| stage.first(out.len));
        if !inclusive {
            p.copy(sum, result);
        }
        p.reduce(sum, mine, sum);
        if inclusive {
            p.copy(sum, result);
        }
        p.announce(round.number, Readers::one(team.me + 1));
        p.copy(result, out);
    }
}
