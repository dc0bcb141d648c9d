//! Start to exit of an empty program, on many ranks and on many hosts.

use anyhow::{Result, ensure};
use weft_tests::Cluster;

use crate::contender::{Contender, Kind};
use crate::job::time_whole_run;
use crate::options::Options;

/// Hosts, ranks, and by how much Weft should beat the fastest peer.
const CASES: [(u32, u32, f64); 4] = [(1, 16, 10.0), (1, 64, 10.0), (8, 8, 2.0), (8, 32, 2.0)];

pub fn run(contenders: &[Contender], options: &Options) -> Result<()> {
    println!("Milliseconds from start to exit, medians of {} interleaved rounds.\n", options.rounds);
    let names: Vec<_> = contenders.iter().map(|contender| contender.kind.name()).collect();
    println!("| case | {} | ratio | goal |\n|---|{}", names.join(" | "), "--:|".repeat(names.len() + 2));
    let mut notes = Vec::new();
    for (hosts, ranks, goal) in CASES {
        let label = format!(
            "{ranks} ranks on {}",
            if hosts == 1 { "one host".into() } else { format!("{hosts} hosts") }
        );
        if !options.keeps(&label) {
            continue;
        }
        let mut times = vec![Some(Vec::new()); contenders.len()];
        for _ in 0..options.rounds {
            for (contender, times) in contenders.iter().zip(&mut times).filter(|(_, times)| times.is_some()) {
                // On fresh hosts, nothing that one launcher left behind can slow the next.
                let cluster = Cluster::new(hosts as usize);
                match time_whole_run(super::command(contender, "empty", &cluster, hosts, ranks)) {
                    Ok(seconds) => times.get_or_insert_default().push(1e3 * seconds),
                    Err(error) => {
                        ensure!(contender.kind != Kind::Weft, "Weft, {label}: {error:#}");
                        notes.push(format!("- {}, {label}: {error:#}", contender.kind.name()));
                        *times = None;
                    }
                }
            }
        }
        let medians: Vec<_> = times.into_iter().map(|times| times.map(median)).collect();
        let best = |peers: bool| {
            let chosen =
                contenders.iter().zip(&medians).filter(|(contender, _)| contender.kind.is_peer() == peers);
            chosen.filter_map(|(_, median)| *median).reduce(f64::min)
        };
        let ratio = best(true).zip(best(false)).map(|(peer, weft)| peer / weft);
        let cells: Vec<_> = medians
            .iter()
            .chain([&ratio])
            .map(|cell| cell.map_or("-".into(), |cell| format!("{cell:.1}")))
            .collect();
        println!("| {label} | {} | {goal} |", cells.join(" | "));
    }
    println!("\n{}", notes.join("\n"));
    Ok(())
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
