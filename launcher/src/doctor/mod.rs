//! `weft doctor`: checks a cluster before a job does.
//!
//! It starts an agent on each host as `mpiexec` would (`hosts`). Each is an `examiner`, which does every task
//! in a new `probe` process, so a driver that crashes or hangs spoils one task only. The `plan` says which
//! links to try, `findings` draws the conclusions, and `report` words them.

mod examiner;
mod findings;
mod hosts;
mod names;
mod plan;
pub mod probe;
mod report;
mod tasks;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use weft_fabrics::trial::{Step, Terms};

use crate::hosts::Map;
use crate::job::Job;
use crate::options::{self, Request};
use crate::report::Refusal;
use crate::usage;
pub(crate) use examiner::serve;
use hosts::Hosts;
use plan::{Failure, Link, Plan};
use tasks::Survey;
pub(crate) use tasks::{Answer, Order};

const HELP: &str = "\
Usage: weft doctor [-hosts LIST | -f FILE] [--all-pairs] [--all-links]

Checks that a job could run on these hosts, or on those of the batch job, and times the links between them.
It takes mpiexec's options for hosts, launchers and variables.

  --all-pairs   Try every pair of hosts. Otherwise each host gets at most eight partners
  --all-links   List every link that was timed, however many there are

The status is 0 if nothing was found, 1 if something was, and 2 if the command line is wrong.
";

/// All that was learned.
struct Examination {
    hosts: Vec<String>,
    /// For each host, what it has, or why that is unknown.
    surveys: Vec<Result<Survey, Trouble>>,
    links: Vec<Link>,
}

#[derive(Clone)]
enum Trouble {
    /// In the launcher's words.
    Lost(String),
    Unsurveyed(String),
}

/// Runs `weft doctor` and returns its exit status. The process must have only one thread.
pub fn main(mut arguments: Vec<OsString>) -> u8 {
    let mut flag = |name: &str| {
        let is_flag = |word: &mut OsString| {
            word.to_str()
                .and_then(|word| word.strip_prefix('-'))
                .is_some_and(|word| word.trim_start_matches('-') == name)
        };
        arguments.extract_if(.., is_flag).count() > 0
    };
    let (all_pairs, all_links) = (flag("all-pairs"), flag("all-links"));
    let run = || {
        let Request::Run(mut options) = options::parse_options(arguments).map_err(usage)? else {
            return Ok(io::stdout().write_all(HELP.as_bytes()).map(|()| 0)?);
        };
        crate::check_settings()?;
        (options.programs[0].ranks, options.hosts.ranks_per) = (None, Some((1, None)));
        let map = Map::new(&options).map_err(usage)?;
        let job = Job { examination: true, ..Job::new(&options, &map).map_err(usage)? };
        io::stdout().write_all(report::heading(&map).as_bytes())?;
        let examination = examine(&job, map, all_pairs)?;
        let findings = findings::of(&examination);
        io::stdout().write_all(report::body(&examination, &findings, all_links).as_bytes())?;
        Ok(u8::from(!findings.is_empty()))
    };
    run().unwrap_or_else(|error: anyhow::Error| {
        _ = writeln!(io::stderr(), "weft doctor: {error:#}");
        Refusal::status_of(&error)
    })
}

fn examine(job: &Job, map: Map, all_pairs: bool) -> Result<Examination> {
    let names = Vec::from_iter(map.shares().map(|share| share.host.clone()));
    let local_job = hosts::for_this_host(job)?;
    let mut hosts = Hosts::start(job, &local_job, &map)?;
    let mut surveys = vec![None; names.len()];
    for _ in 0..names.len() {
        loop {
            let (host, survey) = match hosts.hear()? {
                (host, Ok((_, Answer::Surveyed(survey)))) => (host, Ok(survey)),
                (host, Ok((_, Answer::Failed(why)))) => (host, Err(Trouble::Unsurveyed(why))),
                (host, Err(why)) => (host, Err(Trouble::Lost(why))),
                _ => continue,
            };
            if surveys[host].replace(survey).is_none() {
                break;
            }
        }
    }
    let mut examination =
        Examination { hosts: names, surveys: surveys.into_iter().flatten().collect(), links: Vec::new() };
    examination.try_links(&mut hosts, all_pairs)?;
    hosts.dismiss()?;
    Ok(examination)
}

impl Examination {
    fn open_fabrics(&self, host: usize) -> impl Iterator<Item = &str> {
        self.surveys[host].iter().flat_map(Survey::open_fabrics)
    }

    fn try_links(&mut self, hosts: &mut Hosts, all_pairs: bool) -> Result<()> {
        let able = (0..self.hosts.len()).filter(|&host| self.open_fabrics(host).next().is_some());
        let mut plan = Plan::new(&Vec::from_iter(able), all_pairs);
        let (mut running, mut tasks) = (HashMap::new(), tasks::SURVEY + 1..);
        loop {
            while let Some(ends) = plan.next() {
                let shared = |name: &&str| self.open_fabrics(ends[1]).any(|other| other == *name);
                let fabrics = Vec::from_iter(self.open_fabrics(ends[0]).filter(shared));
                if fabrics.is_empty() {
                    plan.record(
                        ends,
                        Err(Failure { step: Step::Reaching, why: "they share no fabric".into() }),
                    );
                    continue;
                }
                let terms = Terms::new(ends.map(|host| self.hosts[host].clone()), &fabrics)?;
                let task = tasks.next().expect("the range has no end");
                for host in ends {
                    hosts.order(host, task, Order::Try { terms: terms.clone(), dials: host == ends[0] });
                }
                running.insert(task, (ends, Step::Reaching));
            }
            if running.is_empty() {
                self.links = plan.finish();
                return Ok(());
            }
            let (task, outcome) = match hosts.hear()? {
                (host, Err(why)) => {
                    self.surveys[host] = Err(Trouble::Lost(why));
                    plan.forget(host);
                    for (task, (ends, _)) in running.extract_if(|_, (ends, _)| ends.contains(&host)) {
                        ends.into_iter().for_each(|end| hosts.order(end, task, Order::Rest));
                    }
                    continue;
                }
                (host, Ok((task, answer))) => {
                    let Some((ends, step)) = running.get_mut(&task) else { continue };
                    match answer {
                        Answer::Measured(speed) => (task, Ok(speed)),
                        Answer::Failed(why) => (task, Err(Failure { step: *step, why })),
                        Answer::Cards(cards) => {
                            hosts.order(ends[usize::from(host == ends[0])], task, Order::Cards(cards));
                            continue;
                        }
                        Answer::Begins(next) => {
                            *step = next;
                            continue;
                        }
                        Answer::Surveyed(_) => continue,
                    }
                }
            };
            let (ends, _) = running.remove(&task).expect("the task was just found");
            ends.into_iter().for_each(|end| hosts.order(end, task, Order::Rest));
            plan.record(ends, outcome);
        }
    }
}
