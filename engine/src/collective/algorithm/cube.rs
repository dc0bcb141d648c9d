//! Reductions in which the members trade with a partner along each axis of a hypercube.

use super::distances;
use crate::collective::planner::Planner;
use crate::collective::schedule::Span;
use crate::collective::team::Team;

/// A member's view of a hypercube: its partner along each axis, and the buffers that it works in.
pub struct Cube<'a> {
    pub team: &'a Team,
    pub partners: Vec<usize>,
    pub corner: usize,
    pairs: usize,
    /// What has been reduced so far.
    sum: Span,
    stage: Span,
    pub output: Span,
}

impl Cube<'_> {
    /// The first member that a corner stands for; past the last corner, the team's size.
    pub fn member(&self, corner: usize) -> usize {
        corner + corner.min(self.pairs)
    }

    /// Trades `given` for the partner's values of the part `kept`, and reduces that part in rank order.
    pub fn trade(&mut self, p: &mut Planner, partner: usize, given: Part, kept: Part) {
        let theirs = self.stage.first(kept.len());
        p.send(self.team, partner, self.sum.part(given));
        p.receive(self.team, partner, theirs);
        p.wait();
        let mine = self.sum.part(kept.clone());
        let (left, right) = if partner < self.team.me { (theirs, mine) } else { (mine, theirs) };
        p.reduce(left, right, self.output.part(kept));
        self.sum = self.output;
    }
}

type Part = std::ops::Range<usize>;

/// Runs `algorithm` on a power of two of the members. The first few pair up, and one of each pair sits out:
/// its `result` is what the other's `algorithm` returns. `output` is as long as `input`.
pub fn in_cube(
    p: &mut Planner,
    team: &Team,
    input: Span,
    output: Span,
    result: Span,
    algorithm: impl FnOnce(&mut Planner, &mut Cube) -> Span,
) {
    let corners = 1 << team.size().ilog2();
    let pairs = team.size() - corners;
    let paired = team.me < 2 * pairs;
    if paired && team.me % 2 == 1 {
        p.send(team, team.me - 1, input);
        p.wait();
        p.receive(team, team.me - 1, result);
        return p.wait();
    }
    let corner = if paired { team.me / 2 } else { team.me - pairs };
    let partners = distances(2, corners).map(|axis| corner ^ axis).map(|other| other + other.min(pairs));
    let mut cube = Cube {
        team,
        partners: partners.collect(),
        corner,
        pairs,
        sum: input,
        stage: p.scratch(input.len),
        output,
    };
    if paired {
        cube.trade(p, team.me + 1, 0..0, 0..input.len);
    }
    let theirs = algorithm(p, &mut cube);
    if paired {
        p.send(team, team.me + 1, theirs);
        p.wait();
    }
}
