//! Medians, ratios and verdicts. The distance between two cores can change from one second to the next,
//! so a ratio is always taken within a round, and the median is taken of the ratios.

use std::collections::HashMap;

use crate::cases::{Case, Target};
use crate::contender::Kind;

pub const MEAN_GOAL: f64 = 2.0;
/// Where the machine's limit is nearer than a goal, this share of the limit is the goal.
const SHARE_OF_LIMIT: f64 = 0.9;

/// One case in one round.
#[derive(Default)]
pub struct Round {
    pub costs: HashMap<Kind, f64>,
    pub by_hand: Option<f64>,
}

impl Round {
    pub fn of(&self, kind: Kind) -> Option<f64> {
        self.costs.get(&kind).copied()
    }
}

pub struct Outcome {
    pub case: Case,
    pub rounds: Vec<Round>,
}

pub struct Verdict {
    pub met: bool,
    pub text: String,
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] * upper).sqrt())
}

pub fn geometric_mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value.ln()));
    (count > 0.0).then(|| f64::exp(sum / count))
}

impl Outcome {
    pub fn median(&self, figure: impl Fn(&Round) -> Option<f64>) -> Option<f64> {
        median(self.rounds.iter().filter_map(figure))
    }

    /// How many times faster Weft is than `other`.
    fn speedup(&self, other: impl Fn(&Round) -> Option<f64>) -> Option<f64> {
        self.median(|round| Some(other(round)? / round.of(Kind::Weft)?))
    }

    /// The best peer is the one that Weft gains least on.
    pub fn ratio(&self) -> Option<f64> {
        let peers = Kind::MPIS.into_iter().filter(|kind| kind.is_peer());
        peers.filter_map(|peer| self.speedup(|round| round.of(peer))).reduce(f64::min)
    }

    pub fn share_of_limit(&self) -> Option<f64> {
        self.speedup(|round| round.of(Kind::Machine))
    }

    /// At least 1 when Weft is `goal` times as fast as the best peer, or close enough to the limit.
    pub fn attainment(&self, goal: f64) -> Option<f64> {
        Some(f64::max(self.ratio()? / goal, self.share_of_limit().unwrap_or(0.0) / SHARE_OF_LIMIT))
    }

    /// None if a figure that the target needs is missing.
    pub fn verdict(&self, target: &Target, suite: &[Outcome]) -> Option<Verdict> {
        let (met, text) = match *target {
            Target::TimesBestPeer(goal) => {
                let share =
                    self.share_of_limit().map(|share| format!(", {:.0}% of the limit", 100.0 * share));
                let text = format!(
                    "{:.2}x the best peer (goal {goal}x){}",
                    self.ratio()?,
                    share.unwrap_or_default()
                );
                (self.attainment(goal)? >= 1.0, text)
            }
            Target::NearLimit(goal) => {
                let times = 1.0 / self.share_of_limit()?;
                (times <= goal, format!("{times:.2}x the limit's time (goal at most {goal}x)"))
            }
            Target::Below(goal) => {
                let cost = self.median(|round| round.of(Kind::Weft))?;
                (cost < goal, format!("{cost:.2} (goal under {goal})"))
            }
            Target::NoSlowerThanByHand => {
                let speedup = self.speedup(|round| round.by_hand)?;
                (speedup >= 1.0, format!("{speedup:.2}x the hand-written loop's speed (goal 1x)"))
            }
            Target::AbisAlike => {
                let times = self.speedup(|round| round.of(Kind::WeftStandard))?;
                (times <= 1.05, format!("the standard ABI takes {times:.2}x the time (goal at most 1.05x)"))
            }
            Target::CheapToCheck => {
                let times = self.speedup(|round| round.of(Kind::WeftChecked))?;
                (times < 3.0, format!("the checker makes it take {times:.2}x the time (goal under 3x)"))
            }
            Target::Within(goal, ref label) => {
                let other = suite.iter().find(|outcome| outcome.case.label == *label)?;
                let pairs = self.rounds.iter().zip(&other.rounds);
                let times = median(pairs.filter_map(|(a, b)| Some(a.of(Kind::Weft)? / b.of(Kind::Weft)?)))?;
                (times <= goal, format!("{times:.2}x the time of {label} (goal at most {goal}x)"))
            }
        };
        Some(Verdict { met, text })
    }
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;
    use crate::cases::{self, Suite};

    fn outcome(rounds: &[&[(Kind, f64)]]) -> Outcome {
        let rounds =
            rounds.iter().map(|costs| Round { costs: costs.iter().copied().collect(), by_hand: None });
        Outcome { case: cases::of(Suite::Shm).remove(0), rounds: rounds.collect() }
    }

    #[test]
    fn ratios_are_taken_within_a_round_against_the_best_peer() {
        let outcome = outcome(&[
            &[(Weft, 1.0), (Intel, 2.0), (Mpich, 9.0), (Machine, 0.5)],
            &[(Weft, 4.0), (Intel, 8.0), (Mpich, 9.0)],
            &[(Weft, 1.0), (Intel, 8.0)],
        ]);
        assert_eq!(outcome.ratio(), Some(2.0));
    }

    #[test]
    fn a_near_limit_replaces_the_goal_and_a_far_one_does_not() {
        let met = |limit| {
            let outcome = outcome(&[&[(Weft, 1.0), (Intel, 1.2), (Machine, limit)]]);
            outcome.verdict(&Target::TimesBestPeer(2.0), &[]).unwrap().met
        };
        assert!(met(0.95));
        assert!(!met(0.85));
    }

    #[test]
    fn a_case_that_weft_failed_has_no_verdict() {
        assert!(outcome(&[&[(Intel, 1.0)]]).verdict(&Target::TimesBestPeer(2.0), &[]).is_none());
    }
}
