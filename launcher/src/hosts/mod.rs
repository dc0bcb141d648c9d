//! Which host each rank runs on.

pub mod allocation;
mod identity;
pub mod list;

use std::collections::HashMap;

use anyhow::{Result, ensure};

use crate::job::Share;
use crate::machine::{self, Layout, Level};
use crate::options::{MAX_RANKS, Options};
use crate::tree::{Method, Starter};
use allocation::Allocation;
pub use identity::first_label;
use list::{Entry, List};

/// What the command line says of the hosts as a whole.
#[derive(Debug, Default, PartialEq)]
pub struct Wishes {
    pub list: List,
    /// So many ranks on each host, or on each part of one.
    pub ranks_per: Option<(u32, Option<Level>)>,
    /// Consecutive ranks go to different hosts.
    pub in_turn: bool,
    pub spare_this_host: bool,
    /// `-n *`: without a list, as many ranks as cores.
    pub fill: bool,
    /// How many of the list's first slots the ranks of other jobs have.
    pub taken: u32,
}

pub struct Map {
    /// It may have no ranks.
    pub local: Share,
    pub remote: Vec<Share>,
    /// How many ranks each program has.
    pub counts: Vec<u32>,
    /// How many ranks there is room for.
    pub slots: u32,
    pub starter: Starter,
}

/// A host's number, and how many ranks it takes at this place in a list.
type Stop = (usize, Option<u32>);

impl Map {
    pub fn new(options: &Options) -> Result<Self> {
        let (wishes, own_name) = (&options.hosts, machine::name()?);
        let allocation = allocation::find()?;
        let (lists, choices) = choose_lists(options, allocation.as_ref());
        let (mut shares, lists) = number_hosts(&lists, own_name, options)?;
        let per_host = ranks_per_host(wishes, lists[0].is_empty())?;

        let alone = options.programs.len() == 1;
        let mut counts = Vec::new();
        for (program, &choice) in options.programs.iter().zip(&choices) {
            let all_slots = || room(&lap(&lists[choice], per_host, None));
            let fills = alone || !program.hosts.is_empty();
            counts.push(program.ranks.unwrap_or_else(|| if fills { all_slots() } else { 1 }));
        }
        let size: u64 = counts.iter().copied().map(u64::from).sum();
        ensure!(size <= MAX_RANKS.into(), "that makes {size} ranks, and a job has at most {MAX_RANKS}");

        let mut wanted = vec![0; lists.len()];
        choices.iter().zip(&counts).for_each(|(&choice, count)| wanted[choice] += count);
        let orders = lists.iter().zip(wanted).enumerate().map(|(choice, (list, wanted))| {
            let taken = if choice == 0 { wishes.taken } else { 0 };
            let all =
                deal(&lap(list, per_host, Some(taken + wanted)), wishes.in_turn, (taken + wanted) as usize);
            all.into_iter().skip(taken as usize)
        });
        let (mut orders, mut ranks): (Vec<_>, _) = (orders.collect(), 0..);
        for (&choice, &count) in choices.iter().zip(&counts) {
            for (host, rank) in orders[choice].by_ref().take(count as usize).zip(&mut ranks) {
                shares[host].ranks.push(rank);
            }
        }

        let slots = match &lists[0][..] {
            [] => machine::allowed_cpus()?.len() as u32,
            list => room(&lap(list, None, None)),
        };
        let mut local = shares.remove(0);
        shares.retain(|share| !share.ranks.is_empty());
        let starter = Starter::choose(&options.starter, allocation.as_ref(), &mut local, &mut shares)?;
        Ok(Self { local, remote: shares, counts, slots, starter })
    }

    pub fn shares(&self) -> impl Iterator<Item = &Share> {
        [&self.local].into_iter().filter(|share| !share.ranks.is_empty()).chain(&self.remote)
    }

    /// For each rank, its host's place among the `shares`.
    pub fn hosts_of_ranks(&self) -> Vec<usize> {
        let mut hosts = vec![0; self.counts.iter().sum::<u32>() as usize];
        for (host, share) in self.shares().enumerate() {
            share.ranks.iter().for_each(|&rank| hosts[rank as usize] = host);
        }
        hosts
    }

    /// Blocks of (first host, hosts, ranks on each), if they fit in a PMI value.
    pub fn process_mapping(&self) -> Option<String> {
        let mut numbers = HashMap::new();
        let mut blocks: Vec<(usize, usize, usize)> = Vec::new();
        for run in self.hosts_of_ranks().chunk_by(|one, next| one == next) {
            let next = numbers.len();
            let host = *numbers.entry(run[0]).or_insert(next);
            match blocks.last_mut() {
                Some((first, hosts, ranks)) if *first + *hosts == host && *ranks == run.len() => *hosts += 1,
                _ => blocks.push((host, 1, run.len())),
            }
        }
        let blocks: String =
            blocks.iter().map(|(first, hosts, ranks)| format!(",({first},{hosts},{ranks})")).collect();
        Some(format!("(vector{blocks})")).filter(|text| text.len() < 1000)
    }
}

/// The job's list, then those that programs have to themselves; and which of these each program uses.
fn choose_lists(options: &Options, allocation: Option<&Allocation>) -> (Vec<List>, Vec<usize>) {
    let mut lists = vec![match allocation {
        Some(allocation) if options.hosts.list.is_empty() => allocation.hosts.clone(),
        _ => options.hosts.list.clone(),
    }];
    let mut slots: HashMap<_, u32> = HashMap::new();
    for Entry { name, slots: count } in &lists[0] {
        let total = slots.entry(name.clone()).or_default();
        *total = total.saturating_add(count.unwrap_or(1));
    }
    let mut choices = Vec::new();
    for program in &options.programs {
        if program.hosts.is_empty() {
            // With no list for the job, the first program's serves the rest.
            choices.push(usize::from(
                options.hosts.taken == 0 && lists[0].is_empty() && choices.first() == Some(&1),
            ));
            continue;
        }
        let repeats =
            program.hosts.iter().map(|entry| &entry.name).collect::<std::collections::HashSet<_>>().len()
                < program.hosts.len();
        let counted = |entry: &Entry| {
            let known = slots.get(&entry.name).copied().filter(|_| !repeats);
            Entry { slots: entry.slots.or(known), ..entry.clone() }
        };
        choices.push(lists.len());
        lists.push(program.hosts.iter().map(counted).collect());
    }
    (lists, choices)
}

/// Gives each host an empty share. This host's comes first, whatever names it goes by.
fn number_hosts(lists: &[List], own_name: String, options: &Options) -> Result<(Vec<Share>, Vec<Vec<Stop>>)> {
    let spare_this_host = options.hosts.spare_this_host;
    let (mut names, mut places) = (Vec::new(), HashMap::new());
    for Entry { name, .. } in lists.iter().flatten() {
        places.entry(name.to_ascii_lowercase()).or_insert_with(|| {
            names.push(name.clone());
            names.len() - 1
        });
    }
    let local = identity::are_local(&names, &own_name, options.starter.method != Some(Method::Fork));
    let named = names.iter().zip(&local).find(|(name, local)| **local && *name != "localhost");
    let mut shares =
        vec![Share { host: named.map_or(own_name, |(name, _)| name.clone()), ranks: Vec::new() }];
    let mut numbers = Vec::new();
    for (host, local) in names.into_iter().zip(local) {
        numbers.push(if local { 0 } else { shares.len() });
        shares.extend((!local).then_some(Share { host, ranks: Vec::new() }));
    }
    let mut numbered = Vec::new();
    for list in lists {
        let stops = list.iter().map(|entry| (numbers[places[&entry.name.to_ascii_lowercase()]], entry.slots));
        let stops: Vec<_> =
            stops.filter(|&(host, slots)| slots != Some(0) && !(spare_this_host && host == 0)).collect();
        let unused = list.is_empty() && (lists.len() > 1 || !spare_this_host);
        ensure!(unused || !stops.is_empty(), "no host is left to run ranks on");
        numbered.push(stops);
    }
    Ok((shares, numbered))
}

/// Other hosts are taken to have as many packages as this one.
fn ranks_per_host(wishes: &Wishes, unlisted: bool) -> Result<Option<u32>> {
    let layout = |level| Layout::discover(&machine::allowed_cpus()?, level == Level::Cache);
    let parts = |level| anyhow::Ok(layout(level)?.groups(level).len().max(1) as u32);
    Ok(match wishes.ranks_per {
        Some((ranks, level)) => Some(ranks.saturating_mul(level.map_or(Ok(1), parts)?)),
        None if wishes.fill && unlisted => Some(parts(Level::Core)?),
        None => None,
    })
}

fn room(lap: &[(usize, u32)]) -> u32 {
    lap.iter().fold(0, |room, &(_, slots)| room.saturating_add(slots))
}

/// Once through a list: each host in turn, with the number of ranks that it takes there.
fn lap(list: &[Stop], per_host: Option<u32>, wanted: Option<u32>) -> Vec<(usize, u32)> {
    let list = if list.is_empty() { &[(0, None)] } else { list };
    let mut seen = std::collections::HashSet::new();
    let hosts: Vec<_> = list.iter().map(|&(host, _)| host).filter(|&host| seen.insert(host)).collect();
    let only_names = hosts.len() == list.len() && list.iter().all(|(_, slots)| slots.is_none());
    match (per_host, wanted) {
        (Some(ranks), _) => hosts.into_iter().map(|host| (host, ranks)).collect(),
        (None, Some(wanted)) if only_names => {
            let count = hosts.len() as u32;
            hosts
                .into_iter()
                .zip(0..)
                .map(|(host, place)| (host, wanted / count + u32::from(place < wanted % count)))
                .collect()
        }
        _ => list.iter().map(|&(host, slots)| (host, slots.unwrap_or(1))).collect(),
    }
}

/// The hosts of `wanted` ranks. When the slots run out, it goes round again.
fn deal(lap: &[(usize, u32)], in_turn: bool, wanted: usize) -> Vec<usize> {
    let mut order = Vec::new();
    if in_turn {
        let (mut left, mut places) = (Vec::<(usize, u64)>::new(), HashMap::new());
        for &(host, slots) in lap.iter().filter(|(_, slots)| *slots > 0) {
            let place = *places.entry(host).or_insert(left.len());
            left.resize(left.len().max(place + 1), (host, 0));
            left[place].1 += u64::from(slots);
        }
        while !left.is_empty() && order.len() < wanted {
            left.retain_mut(|(host, slots)| {
                order.push(*host);
                *slots -= 1;
                *slots > 0
            });
        }
    } else {
        order.extend(
            lap.iter().flat_map(|&(host, slots)| std::iter::repeat_n(host, slots as usize)).take(wanted),
        );
    }
    order.into_iter().cycle().take(wanted).collect()
}
