//! The values of `-bind-to` and `-map-by`.

use anyhow::{Context, Result, bail};

use super::table::choose;
use super::{Options, count};
use crate::machine::{Cpus, Level, MOST_CPUS};
use crate::placement::{Binding, Pinning};

/// None stands for a whole host.
const LEVELS: &[(&[&str], Option<Level>)] = &[
    (&["none", "off", "node", "machine", "board"], None),
    (&["hwthread", "hwt", "rr"], Some(Level::Thread)),
    (&["core", "l1cache", "l2cache", "l1dcache", "l2ucache"], Some(Level::Core)),
    (&["l3cache", "cache", "l3ucache"], Some(Level::Cache)),
    (&["numa"], Some(Level::Numa)),
    (&["package", "socket"], Some(Level::Package)),
];

pub fn bind_to(option: &str, value: &str, pinning: &mut Pinning) -> Result<()> {
    let (what, details) = value.split_once(':').unwrap_or((value, ""));
    pinning.binding = match what {
        "auto" => Binding::Auto,
        "user" => {
            let each = details.split(',').map(|cpus| cpu_list(option, &cpus.replace('+', ",")));
            Binding::Given(each.collect::<Result<_>>()?)
        }
        _ => {
            // Open MPI's qualifiers, such as `overload-allowed`, permit what Weft never forbids.
            if details.starts_with(|first: char| first.is_ascii_digit()) {
                pinning.width = Some(count(option, details)?);
            }
            choose(LEVELS, option, what)?.map_or(Binding::None, Binding::To)
        }
    };
    Ok(())
}

pub fn map_by(option: &str, value: &str, options: &mut Options) -> Result<()> {
    let lower = value.to_ascii_lowercase();
    let mut parts = lower.split(':');
    let mut spread = |level: Option<Level>, ranks| {
        options.pinning.spread = level.filter(|&level| level > Level::Core).map(|level| (level, ranks));
    };
    let mut qualifiers = Vec::new();
    match parts.next().unwrap_or_default() {
        "" | "slot" | "seq" => {}
        "node" => options.hosts.in_turn = true,
        "ppr" => {
            let ranks = count(option, parts.next().unwrap_or_default())?;
            let level = choose(LEVELS, option, parts.next().unwrap_or_default())?;
            spread(level, ranks);
            options.hosts.ranks_per = Some((ranks, level));
        }
        list if list.starts_with("pe-list=") => options.pinning.within = Some(cpu_list(option, &list[8..])?),
        width if width.starts_with("pe=") => qualifiers.push(width),
        level => spread(choose(LEVELS, option, level)?, 1),
    }
    for qualifier in qualifiers.into_iter().chain(parts.flat_map(|part| part.split(','))) {
        match qualifier.strip_prefix("pe=").unwrap_or(qualifier) {
            "nolocal" => options.hosts.spare_this_host = true,
            "oversubscribe" | "nooversubscribe" | "span" | "hwtcpus" | "corecpus" | "inherit"
            | "noinherit" => {}
            width if width.starts_with(|first: char| first.is_ascii_digit()) => {
                options.pinning.width = Some(count(option, width)?)
            }
            _ => bail!("{option} does not know the qualifier {qualifier:?}"),
        }
    }
    Ok(())
}

/// Reads `0-3,8`.
pub fn cpu_list(option: &str, text: &str) -> Result<Cpus> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last && last < MOST_CPUS).then_some(first..=last)
    };
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    let ranges = ranges.with_context(|| format!("{option} takes CPUs such as 0-3,8, not {text:?}"))?;
    Ok(ranges.into_iter().flatten().collect())
}
