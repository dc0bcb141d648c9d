//! The hosts that a batch system has given to the job.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};

use super::list::{self, Entry, List};
use crate::options::MAX_RANKS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum System {
    Slurm,
    Pbs,
    Lsf,
    GridEngine,
}

pub struct Allocation {
    pub system: System,
    /// Every entry has a count.
    pub hosts: List,
}

/// Each system, the variable that is set in its jobs, one that gives its hosts, and how to read that.
type Source = (System, &'static str, &'static str, fn(&str) -> Result<List>);

const SOURCES: [Source; 7] = [
    (System::Slurm, "SLURM_JOB_ID", "SLURM_JOB_NODELIST", slurm),
    (System::Slurm, "SLURM_JOBID", "SLURM_NODELIST", slurm),
    (System::Pbs, "PBS_JOBID", "PBS_NODEFILE", file),
    (System::Lsf, "LSB_JOBID", "LSB_MCPU_HOSTS", list::parse),
    (System::Lsf, "LSB_JOBID", "LSB_DJOB_HOSTFILE", file),
    (System::Lsf, "LSB_JOBID", "LSB_HOSTS", list::parse),
    (System::GridEngine, "JOB_ID", "PE_HOSTFILE", file),
];

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn find() -> Result<Option<Allocation>> {
    for (system, sign, source, read) in SOURCES {
        if let Some(value) = variable(sign).and_then(|_| variable(source)) {
            let mut hosts = read(&value).with_context(|| format!("cannot use the hosts in {source}"))?;
            hosts.iter_mut().for_each(|entry| entry.slots = entry.slots.or(Some(1)));
            return Ok(Some(Allocation { system, hosts }));
        }
    }
    Ok(None)
}

fn file(path: &str) -> Result<List> {
    list::read(Path::new(path))
}

fn slurm(nodes: &str) -> Result<List> {
    let hosts = list::parse(nodes)?;
    // Within a step, the counts of tasks cover the step's nodes only.
    let counts = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"]
        .into_iter()
        .filter_map(|name| repeated_counts(&variable(name)?))
        .find(|counts| counts.len() == hosts.len())
        .unwrap_or(vec![1; hosts.len()]);
    Ok(hosts.into_iter().zip(counts).map(|(host, count)| Entry { slots: Some(count), ..host }).collect())
}

/// Reads `4(x2),1` as 4, 4, 1.
fn repeated_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for part in text.split(',') {
        let (count, times) = part.trim_end_matches(')').split_once("(x").unwrap_or((part, "1"));
        let [count, times] =
            [count, times].map(|number| number.parse::<u32>().ok().filter(|&number| number <= MAX_RANKS));
        counts.extend(std::iter::repeat_n(count?, times? as usize));
    }
    Some(counts)
}
