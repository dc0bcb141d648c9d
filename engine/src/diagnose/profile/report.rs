//! A job's numbers as a page that draws them, and as a few lines for the terminal.

use super::numbers::{Call, Numbers, Rank};

/// Past this many ranks, the page has only a few calls and peers of each.
const FEW_RANKS: usize = 256;
const FEW_OF_EACH: usize = 4;
/// How many calls have a colour in the page's chart.
const COLOURS: u64 = 6;
const CALLS_IN_SUMMARY: usize = 5;

pub fn page(mut numbers: Numbers) -> String {
    if numbers.ranks.len() > FEW_RANKS {
        numbers.abridge(FEW_OF_EACH, COLOURS);
    }
    // In JSON a `<` can only be in a string, where this is the same to a parser but ends no element.
    let data = miniserde::json::to_string(&numbers).replace('<', "\\u003c");
    let (style, script) = (include_str!("page.css"), include_str!("page.js"));
    format!(include_str!("page.html"), style = style, script = script, data = data)
}

pub fn summary(Numbers { ranks, calls, straggler, .. }: &Numbers) -> String {
    let all: f64 = ranks.iter().map(Rank::capacity).sum();
    let mut text = format!(
        "profile of {} {} over {:.2} s: {:.1}% in MPI",
        ranks.len(),
        if ranks.len() == 1 { "rank" } else { "ranks" },
        ranks.iter().map(|rank| rank.seconds).fold(0.0, f64::max),
        100.0 * ranks.iter().map(|rank| rank.in_mpi).sum::<f64>() / all,
    );
    let mut shares = Vec::from_iter(ranks.iter().map(|rank| 100.0 * rank.in_mpi / rank.capacity()).zip(0..));
    shares.sort_by(|one, other| one.0.total_cmp(&other.0));
    if let [(least, idlest), .., (most, busiest)] = shares[..] {
        text += &format!(", from {least:.1}% on rank {idlest} to {most:.1}% on rank {busiest}");
    }
    text += "\n";
    for Call { name, count, seconds, .. } in calls.iter().take(CALLS_IN_SUMMARY) {
        let (percent, mean) = (100.0 * seconds / all, seconds / ranks.len() as f64);
        let noun = if *count == 1 { "call" } else { "calls" };
        text += &format!("  {name:<26}{percent:>5.1}%{mean:>10.3} s a rank{count:>12} {noun}\n");
    }
    if let Some(number) = *straggler {
        let Rank { host, delay, .. } = &ranks[number];
        text +=
            &format!("  Rank {number} on {} held others up the most, by {delay:.2} s\n", host.escape_debug());
    }
    text
}
