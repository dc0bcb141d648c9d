//! Builds the same C benchmarks for Weft and its peers, runs them side by side and scores them.

mod cases;
mod contender;
mod job;
mod launching;
mod options;
mod report;
mod rounds;
mod score;
mod soft_roce;

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use cases::{Launch, Suite};
use contender::{Contender, Kind};
use options::{Options, Task};
use rounds::Runner;

fn main() -> Result<()> {
    let options = Options::from_command_line()?;
    match options.task {
        Task::Compare => compare(&options),
        Task::Demo => demo(&options),
        Task::Launch => {
            let contenders = options.mpis.iter().map(|&kind| build(kind, &options));
            launching::beside_peers::run(&contenders.collect::<Result<Vec<_>>>()?, &options)
        }
        Task::Scale => launching::scale::run(&build(Kind::Weft, &options)?, &options),
    }
}

fn build(kind: Kind, options: &Options) -> Result<Contender> {
    Contender::build(kind, &options.weft, &options.peers, &options.programs)
        .with_context(|| format!("cannot build the benchmarks for {}", kind.name()))
}

fn demo(options: &Options) -> Result<()> {
    let mut command = build(Kind::Weft, options)?.command("bench", Launch::PAIR);
    let status = command.env("WEFT_DEBUG", "1").args(["latency", "bandwidth", "rate"]).status()?;
    ensure!(status.success(), "the demo failed with {status}");
    Ok(())
}

/// Every job inherits this, so 8 ranks share two cores however many the machine has.
fn keep_to_two_cores() -> Result<()> {
    let this_process = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_process)?;
    let mut cpus: Vec<_> = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
    let core_of =
        |cpu| fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok();
    ensure!(cpus.len() >= 2, "the benchmarks need two CPUs");
    let first = cpus.remove(0);
    let second = cpus.iter().find(|&&cpu| core_of(cpu) != core_of(first)).unwrap_or(&cpus[0]);
    let mut two = CpuSet::new();
    two.set(first)?;
    two.set(*second)?;
    Ok(sched_setaffinity(this_process, &two)?)
}

fn compare(options: &Options) -> Result<()> {
    keep_to_two_cores()?;
    let mut markdown =
        format!("Medians of {} rounds. A ratio above 1 means that Weft is ahead.\n\n", options.rounds);
    let mut contenders = Vec::new();
    for &kind in options.mpis.iter().chain([&Kind::WeftStandard, &Kind::WeftChecked, &Kind::Machine]) {
        match build(kind, options) {
            Ok(contender) => contenders.push(contender),
            Err(error) if kind.is_peer() => markdown += &format!("Left out: {error:#}\n\n"),
            Err(error) => return Err(error),
        }
    }
    print!("{markdown}");

    let (mut summary, mut weft_failed) = (String::new(), false);
    for &suite in &options.suites {
        let cases: Vec<_> = cases::of(suite).into_iter().filter(|case| options.keeps(&case.label)).collect();
        if cases.is_empty() {
            continue;
        }
        eprintln!("Running {} {} cases", cases.len(), suite.name());
        let (section, its_summary, finished) = if suite == Suite::Verbs && !soft_roce::is_in_guest() {
            soft_roce::run_in_guest(&options.programs)?
        } else {
            let mut runner = Runner::new(&contenders, options.millis);
            let outcomes = runner.run(cases, options.rounds);
            let finished = outcomes
                .iter()
                .flat_map(|outcome| &outcome.rounds)
                .all(|round| round.of(Kind::Weft).is_some());
            (
                report::suite(suite.name(), &outcomes, &options.mpis, &runner.notes),
                report::summary(suite.name(), &outcomes),
                finished,
            )
        };
        print!("{section}");
        markdown += &section;
        summary += &its_summary;
        fs::write(&options.save, format!("{markdown}## Summary\n\n{summary}"))
            .with_context(|| format!("cannot write {}", options.save.display()))?;
        weft_failed |= !finished;
    }
    ensure!(!summary.is_empty(), "no case passes --only and --skip");
    println!("## Summary\n\n{summary}Saved in {}", options.save.display());
    ensure!(!(weft_failed && options.mpis.contains(&Kind::Weft)), "Weft did not finish every case");
    Ok(())
}
