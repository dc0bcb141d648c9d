//! Runs the cases in rounds. Within a round, each case visits every contender before the next begins.

use std::collections::{HashMap, HashSet};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::cases::{Case, Launch, Reference};
use crate::contender::{Contender, Kind};
use crate::job::{self, Job};
use crate::score::{Outcome, Round};
use crate::soft_roce;

/// A peer this many times slower than the best, this many cases running, sits out the rest of that launch.
const HOPELESS_RATIO: f64 = 100.0;
const HOPELESS_STREAK: u32 = 3;
const MOST_FAILURES: u32 = 3;

pub struct Runner<'a> {
    contenders: &'a [Contender],
    millis: u32,
    pub notes: Vec<String>,
}

/// What is remembered from round to round about the cases of one launch.
#[derive(Default)]
struct Record {
    failures: HashMap<Kind, u32>,
    streaks: HashMap<Kind, u32>,
    out: HashSet<Kind>,
    /// Kept only under emulation, where a peer takes minutes to start.
    jobs: HashMap<Kind, Job>,
}

impl<'a> Runner<'a> {
    pub fn new(contenders: &'a [Contender], millis: u32) -> Self {
        Runner { contenders, millis, notes: Vec::new() }
    }

    pub fn run(&mut self, cases: Vec<Case>, rounds: usize) -> Vec<Outcome> {
        let mut outcomes: Vec<_> =
            cases.into_iter().map(|case| Outcome { case, rounds: Vec::new() }).collect();
        for group in outcomes.chunk_by_mut(|a, b| a.case.launch == b.case.launch) {
            let mut record = Record::default();
            for round in 0..rounds {
                self.run_round(group, round, &mut record);
            }
        }
        outcomes
    }

    fn start(&self, contender: &Contender, launch: Launch) -> Result<Job> {
        Job::start(contender.command("bench", launch), launch, self.millis)
    }

    fn run_round(&mut self, group: &mut [Outcome], round: usize, record: &mut Record) {
        let launch = group[0].case.launch;
        let refers_to = |reference| group.iter().any(|outcome| outcome.case.reference == reference);
        let takes_part = |contender: &&Contender| match contender.kind {
            Kind::Machine => refers_to(Reference::Machine),
            Kind::WeftStandard => refers_to(Reference::StandardAbi),
            Kind::WeftChecked => refers_to(Reference::Checked),
            _ => true,
        };
        let mut order: Vec<_> = self.contenders.iter().filter(takes_part).collect();
        order.retain(|contender| !record.out.contains(&contender.kind));
        // Open MPI reaches verbs only through UCX.
        order.retain(|contender| !launch.verbs || contender.kind != Kind::OpenMpi);
        let mut jobs = std::mem::take(&mut record.jobs);

        for (index, outcome) in group.iter_mut().enumerate() {
            let case = &outcome.case;
            if case.request.is_some() && jobs.is_empty() {
                jobs = self.start_together(&order, launch);
            }
            let mut figures = Round::default();
            for turn in 0..order.len() {
                let contender = order[(turn + index + round) % order.len()];
                if let Err(error) = self.measure(contender, case, &mut jobs, &mut figures) {
                    self.note_failure(contender.kind, case, &error, record);
                }
            }
            self.retire_hopeless(case, &figures, record);
            order.retain(|contender| !record.out.contains(&contender.kind));
            jobs.retain(|kind, _| !record.out.contains(kind));
            outcome.rounds.push(figures);
        }
        if launch.verbs {
            record.jobs = jobs;
            return;
        }
        thread::scope(|scope| jobs.into_values().for_each(|job| drop(scope.spawn(|| drop(job)))));
    }

    /// A job that fails here is tried again, and reported, when its turn comes.
    fn start_together(&self, contenders: &[&Contender], launch: Launch) -> HashMap<Kind, Job> {
        thread::scope(|scope| {
            let starts: Vec<_> = contenders
                .iter()
                .filter(|c| !launch.verbs || c.kind != Kind::Machine)
                .map(|&c| (c.kind, scope.spawn(move || self.start(c, launch))))
                .collect();
            starts.into_iter().filter_map(|(kind, start)| Some((kind, start.join().ok()?.ok()?))).collect()
        })
    }

    fn measure(
        &self,
        contender: &Contender,
        case: &Case,
        jobs: &mut HashMap<Kind, Job>,
        figures: &mut Round,
    ) -> Result<()> {
        let kind = contender.kind;
        let Some(request) = &case.request else {
            figures.costs.insert(kind, job::time_whole_run(contender.command("empty", case.launch))?);
            return Ok(());
        };
        if kind == Kind::Machine && case.launch.verbs {
            figures.costs.extend(soft_roce::perftest(case)?.map(|cost| (kind, cost)));
            return Ok(());
        }
        let mut job = jobs.remove(&kind).map_or_else(|| self.start(contender, case.launch), Ok)?;
        let limit = Duration::from_millis(4000 + 10 * u64::from(self.millis)) * case.launch.patience();
        figures.costs.extend(job.ask(request, limit)?.map(|cost| (kind, cost)));
        if kind == Kind::Weft && case.reference == Reference::ByHand {
            figures.by_hand = job.ask(&format!("{request}:hand"), limit)?;
        }
        jobs.insert(kind, job);
        Ok(())
    }

    fn note_failure(&mut self, kind: Kind, case: &Case, error: &anyhow::Error, record: &mut Record) {
        self.note(format!("{} on {}: {error}", kind.name(), case.label));
        let failures = record.failures.entry(kind).or_default();
        *failures += 1;
        if *failures == MOST_FAILURES {
            record.out.insert(kind);
            self.note(format!(
                "{} sat out the cases like {}: it failed {MOST_FAILURES} times",
                kind.name(),
                case.label
            ));
        }
    }

    fn retire_hopeless(&mut self, case: &Case, figures: &Round, record: &mut Record) {
        let peers = || figures.costs.iter().filter(|(kind, _)| kind.is_peer());
        let best = peers().map(|(_, &cost)| cost).fold(f64::INFINITY, f64::min);
        for (&kind, &cost) in peers() {
            let streak = record.streaks.entry(kind).or_default();
            *streak = if cost > HOPELESS_RATIO * best { *streak + 1 } else { 0 };
            if *streak == HOPELESS_STREAK {
                record.out.insert(kind);
                self.note(format!(
                    "{} sat out the cases after {}: it was over {HOPELESS_RATIO} times slower than the best peer \
                     {HOPELESS_STREAK} times running",
                    kind.name(),
                    case.label
                ));
            }
        }
    }

    fn note(&mut self, text: String) {
        eprintln!("{text}");
        self.notes.push(text);
    }
}
