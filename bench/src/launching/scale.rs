//! Jobs of up to 4,096 ranks on 64 hosts: how long they take to start and to end, and the launcher's memory.

use std::fs;
use std::io::{BufRead, BufReader, read_to_string};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use weft_tests::{Cluster, Host};

use crate::contender::Contender;
use crate::options::Options;

const RANKS_PER_HOST: u32 = 64;
const SIZES: [u32; 5] = [256, 512, 1024, 2048, 4096];
const PROGRAM: &str = "scale";
const LAUNCHER: [&str; 2] = ["mpiexec", "weft-agent"];

pub fn run(weft: &Contender, options: &Options) -> Result<()> {
    weft.compile(PROGRAM, "scale.c")?;
    println!(
        "{RANKS_PER_HOST} ranks on each host. Start is until every rank has printed the result of an allreduce.\n\
         The launcher's memory is the PSS of `mpiexec` and the agents, without ssh.\n\n\
         | ranks | start, s | end, s | launcher, MiB | on the first host | whole job, MiB \
         | gone after a kill, s | lines of report |\n|{}",
        "--:|".repeat(8)
    );
    let mut mib_per_rank = 0.0;
    for ranks in SIZES.into_iter().filter(|ranks| options.keeps(&format!("{ranks} ranks"))) {
        let (total, available) = (meminfo("MemTotal:")?, meminfo("MemAvailable:")?);
        let expected = 1.25 * mib_per_rank * f64::from(ranks);
        ensure!(
            total - available + expected < total * 2.0 / 3.0,
            "{ranks} ranks would take about {expected:.0} MiB, and fill more than two thirds of this machine's memory"
        );
        let cluster = Cluster::new((ranks / RANKS_PER_HOST) as usize);

        let (job, start) = start_job(weft, &cluster, ranks)?;
        let whole = available - meminfo("MemAvailable:")?;
        mib_per_rank = whole / f64::from(ranks);
        let launchers = cluster.hosts.iter().map(launcher_mib).collect::<Result<Vec<_>>>()?;
        let (end, status, report) = finish(job, &cluster, |job| drop(job.stdin.take()))?;
        ensure!(status == Some(0) && report.is_empty(), "the job ended with {status:?}: {report}");

        let (job, _) = start_job(weft, &cluster, ranks)?;
        let last = cluster.hosts.last().expect("there are hosts");
        let (victim, _) =
            last.processes().into_iter().rfind(|(_, name)| name == PROGRAM).context("no rank runs")?;
        let (gone, status, report) =
            finish(job, &cluster, |_| drop(last.sh(&format!("kill -KILL {victim}"))))?;
        ensure!(status == Some(137), "after the kill, the job ended with {status:?}: {report}");

        let (all, first, lines) = (launchers.iter().sum::<f64>(), launchers[0], report.lines().count());
        println!(
            "| {ranks} | {start:.2} | {end:.2} | {all:.1} | {first:.1} | {whole:.0} | {gone:.2} | {lines} |"
        );
    }
    Ok(())
}

/// Returns once every rank has printed the right sum, with the seconds that this took.
fn start_job(weft: &Contender, cluster: &Cluster, ranks: u32) -> Result<(Child, f64)> {
    let mut command = super::command(weft, PROGRAM, cluster, cluster.hosts.len() as u32, ranks);
    command.env("MPIEXEC_TIMEOUT", "600").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (start, mut job) = (Instant::now(), command.spawn()?);
    let output = BufReader::new(job.stdout.as_mut().expect("it is piped"));
    let mut lines = output.lines().take(ranks as usize).collect::<Result<Vec<_>, _>>()?;
    let seconds = start.elapsed().as_secs_f64();
    let mut expected: Vec<_> = (0..ranks).map(|rank| format!("{rank} {}", ranks * (ranks - 1) / 2)).collect();
    lines.sort();
    expected.sort();
    if lines != expected {
        anyhow::bail!(
            "the ranks' output is wrong. {}",
            String::from_utf8_lossy(&job.wait_with_output()?.stderr)
        );
    }
    Ok((job, seconds))
}

/// The seconds from `end` until no host has a process of the job, and the job's status and report.
fn finish(
    mut job: Child,
    cluster: &Cluster,
    end: impl FnOnce(&mut Child),
) -> Result<(f64, Option<i32>, String)> {
    let start = Instant::now();
    end(&mut job);
    let report = read_to_string(job.stderr.take().expect("it is piped"))?;
    let status = job.wait()?;
    let of_the_job = |name: &str| LAUNCHER.contains(&name) || [PROGRAM, "ssh"].contains(&name);
    while cluster.hosts.iter().flat_map(Host::processes).any(|(_, name)| of_the_job(&name)) {
        ensure!(start.elapsed() < Duration::from_secs(120), "the job left processes behind");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok((start.elapsed().as_secs_f64(), status.code(), report))
}

fn launcher_mib(host: &Host) -> Result<f64> {
    let own = host.processes().into_iter().filter(|(_, name)| LAUNCHER.contains(&&**name));
    own.map(|(pid, _)| mib(&host.file(&format!("/proc/{pid}/smaps_rollup")), "Pss:")).sum()
}

fn meminfo(field: &str) -> Result<f64> {
    mib(Path::new("/proc/meminfo"), field)
}

fn mib(file: &Path, field: &str) -> Result<f64> {
    let text = fs::read_to_string(file)?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    Ok(value.with_context(|| format!("{} has no {field}", file.display()))?.parse::<f64>()? / 1024.0)
}
