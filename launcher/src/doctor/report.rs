//! The doctor's report, which is as short for a thousand hosts as for ten.

use std::collections::BTreeMap;

use weft_fabrics::trial::{Offer, Speed, Step};

use super::findings::Finding;
use super::plan::{Link, Usual};
use super::{Examination, names};
use crate::hosts::Map;
use crate::report::count;

/// Up to this many links are all listed. Of more, only the worst few are.
const FEW_LINKS: usize = 12;
const WORST_LINKS: usize = 6;
const WIDTH: usize = 110;

pub fn latency(seconds: f64) -> String {
    format!("{:.1} µs", seconds * 1e6)
}

pub fn bandwidth(bytes_a_second: f64) -> String {
    let megabytes = bytes_a_second / 1e6;
    format!("{megabytes:.*} MB/s", usize::from(megabytes < 100.0))
}

pub fn size(bytes: u64) -> String {
    if bytes < 1 << 20 { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes >> 20) }
}

pub fn heading(map: &Map) -> String {
    let hosts = names::fold(map.shares().map(|share| &*share.host));
    let through =
        if map.remote.is_empty() { String::new() } else { format!(", through {}", map.starter.name()) };
    format!("Checking {hosts}{through}\n\n")
}

pub fn body(examination: &Examination, findings: &[Finding], all_links: bool) -> String {
    let mut parts = vec![overview(examination), speeds(examination), links(examination, all_links)];
    parts.extend(findings.iter().map(|Finding { subject, problem, evidence, fix }| {
        let fix = fix.map(|fix| paragraph(&format!("Fix: {fix}"))).unwrap_or_default();
        format!("PROBLEM {subject}: {problem}\n{}{fix}", paragraph(evidence))
    }));
    parts.push(match findings.len() {
        0 => "No problems found.\n".into(),
        some => format!("{} found.\n", count(some, "problem", "problems")),
    });
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn paragraph(text: &str) -> String {
    let text = format!("{}.", text.replace(char::is_control, " "));
    let options = textwrap::Options::new(WIDTH).initial_indent("  ").subsequent_indent("    ");
    textwrap::fill(&text, options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation))
        + "\n"
}

fn overview(examination: &Examination) -> String {
    let surveys = Vec::from_iter(examination.surveys.iter().flatten());
    let started =
        format!("{} of {} checked, with {}", surveys.len(), examination.hosts.len(), crate::VERSION);
    let mut rows = vec![["Hosts".into(), started]];
    let mut fabrics: Vec<(&str, &str, usize)> = Vec::new();
    for (name, offer) in surveys.iter().flat_map(|survey| &survey.fabrics) {
        let Offer::Open(device) = offer else { continue };
        match fabrics.iter_mut().find(|(known, ..)| known == name) {
            Some((.., hosts)) => *hosts += 1,
            None => fabrics.push((name, device, 1)),
        }
    }
    for (name, device, hosts) in fabrics {
        let example = if name == "tcp" { String::new() } else { format!(" (the first has {device})") };
        rows.push(["Fabric".into(), format!("{name} on {}{example}", count(hosts, "host", "hosts"))]);
    }
    if let Some(least) = surveys.iter().map(|survey| survey.locked_memory.unwrap_or(u64::MAX)).min() {
        let limit = if least == u64::MAX { "unlimited".into() } else { format!("at least {}", size(least)) };
        let use_of = if surveys.iter().any(|survey| survey.locks_memory()) {
            ""
        } else {
            ", and no fabric here needs it"
        };
        rows.push(["Locked memory".into(), limit + use_of]);
    }
    let (tried, possible) = (examination.links.len(), surveys.len() * surveys.len().saturating_sub(1));
    if possible > 0 {
        let sound = examination.links.iter().filter(|link| link.outcome.is_ok()).count();
        rows.push([
            "Links".into(),
            format!("{tried} of {} tried, and {sound} carry large packets", possible.max(tried)),
        ]);
    }
    table(&rows, &[])
}

/// The spread on each fabric, if there are too many links to list.
fn speeds(examination: &Examination) -> String {
    let mut by_fabric: BTreeMap<&str, Vec<&Speed>> = BTreeMap::new();
    for speed in examination.links.iter().flat_map(|link| &link.outcome) {
        by_fabric.entry(&speed.fabric).or_default().push(speed);
    }
    if examination.links.len() <= FEW_LINKS || by_fabric.is_empty() {
        return String::new();
    }
    let mut rows = vec![["", "", "best", "median", "worst"].map(String::from)];
    for (fabric, speeds) in by_fabric {
        let mut row = |name: &str, cost: fn(&&Speed) -> f64, words: fn(f64) -> String| {
            let mut costs = Vec::from_iter(speeds.iter().map(cost));
            costs.sort_by(f64::total_cmp);
            let [best, median, worst] =
                [0, costs.len() / 2, costs.len() - 1].map(|at| words(costs[at].abs()));
            rows.push([fabric.into(), name.into(), best, median, worst]);
        };
        row("latency", |speed| speed.latency, latency);
        row("bandwidth", |speed| -speed.bandwidth, bandwidth);
    }
    table(&rows, &[2, 3, 4])
}

fn links(examination: &Examination, all: bool) -> String {
    let usual = Usual::of(&examination.links);
    let mut links = Vec::from_iter(&examination.links);
    let mut rest = 0;
    if !all && links.len() > FEW_LINKS {
        let bandwidth = |link: &Link| link.outcome.as_ref().map_or(0.0, |speed| speed.bandwidth);
        links.retain(|link| link.outcome.as_ref().is_ok_and(|speed| usual.is_slow(speed)));
        links.sort_by(|one, other| bandwidth(one).total_cmp(&bandwidth(other)));
        rest = links.split_off(links.len().min(WORST_LINKS)).len();
    }
    if links.is_empty() {
        return String::new();
    }
    let row = |link: &&Link| {
        let [from, to] = link.ends.map(|end| examination.hosts[end].clone());
        let [fabric, latency, bandwidth, mark] = match &link.outcome {
            Ok(speed) => {
                let mark = if usual.is_slow(speed) {
                    "SLOW"
                } else if speed.crowded {
                    "(CPU was busy)"
                } else {
                    ""
                };
                [speed.fabric.clone(), latency(speed.latency), bandwidth(speed.bandwidth), mark.into()]
            }
            Err(failure) => ["-", "-", "-", if failure.step == Step::Reaching { "NO PATH" } else { "BROKE" }]
                .map(String::from),
        };
        [from, to, fabric, latency, bandwidth, mark]
    };
    let heading = ["from", "to", "fabric", "latency", "bandwidth", ""].map(String::from);
    let more =
        if rest > 0 { format!("and {rest} more slow ones; --all-links lists them\n") } else { String::new() };
    table(&Vec::from_iter([heading].into_iter().chain(links.iter().map(row))), &[3, 4]) + &more
}

/// The columns listed in `numbers` are set to the right.
fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]], numbers: &[usize]) -> String {
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cell = |(column, (text, &width)): (usize, (&String, &usize))| match numbers.contains(&column) {
            true => format!("{text:>width$}  "),
            false => format!("{text:width$}  "),
        };
        format!("{}\n", String::from_iter(row.iter().zip(&widths).enumerate().map(cell)).trim_end())
    };
    rows.iter().map(line).collect()
}
