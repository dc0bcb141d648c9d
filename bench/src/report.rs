//! A suite's results as Markdown, padded so that it also reads well in a terminal.

use crate::cases::{Reference, Unit};
use crate::contender::Kind;
use crate::score::{MEAN_GOAL, Outcome, Verdict, geometric_mean};

fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Microseconds => "µs",
        Unit::Milliseconds => "ms",
        Unit::Bandwidth { .. } => "GB/s",
        Unit::Rate => "M/s",
        Unit::Kibibytes => "KiB",
        Unit::Percent => "% CPU",
    }
}

fn figure(unit: Unit, cost: Option<f64>) -> String {
    let Some(cost) = cost else { return "-".into() };
    let value = match unit {
        Unit::Microseconds => cost * 1e6,
        Unit::Milliseconds => cost * 1e3,
        Unit::Bandwidth { bytes } => bytes as f64 / cost * 1e-9,
        Unit::Rate => 1e-6 / cost,
        Unit::Kibibytes | Unit::Percent => cost,
    };
    let decimals = [1.0, 10.0, 100.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

fn table(outcomes: &[Outcome], mpis: &[Kind]) -> Vec<String> {
    let reference_names: &[&str] = match outcomes[0].case.reference {
        Reference::None => &[],
        Reference::Machine => &["limit", "of limit"],
        Reference::ByHand => &["by hand"],
        Reference::StandardAbi => &["standard ABI"],
        Reference::Checked => &["checked"],
    };
    let mpi_names = mpis.iter().map(|kind| kind.name());
    let header =
        ["case", "unit"].into_iter().chain(mpi_names).chain(["ratio"]).chain(reference_names.iter().copied());
    let mut rows = vec![header.map(String::from).collect::<Vec<_>>()];
    for outcome in outcomes {
        let unit = outcome.case.unit;
        let cost_of = |kind| figure(unit, outcome.median(|round| round.of(kind)));
        let mut row = vec![outcome.case.label.clone(), unit_name(unit).into()];
        row.extend(mpis.iter().map(|&kind| cost_of(kind)));
        row.push(outcome.ratio().map_or("-".into(), |ratio| format!("{ratio:.2}")));
        match outcome.case.reference {
            Reference::None => {}
            Reference::Machine => row.extend([
                cost_of(Kind::Machine),
                outcome.share_of_limit().map_or("-".into(), |share| format!("{:.0}%", 100.0 * share)),
            ]),
            Reference::StandardAbi => row.push(cost_of(Kind::WeftStandard)),
            Reference::Checked => row.push(cost_of(Kind::WeftChecked)),
            Reference::ByHand => row.push(figure(unit, outcome.median(|round| round.by_hand))),
        }
        rows.push(row);
    }

    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let rule = widths
        .iter()
        .enumerate()
        .map(|(column, width)| "-".repeat(width - 1) + if column == 0 { "-" } else { ":" });
    rows.insert(1, rule.collect());
    let pad = |(column, cell): (usize, &String)| match (column, widths[column]) {
        (0, width) => format!("{cell:<width$}"),
        (_, width) => format!("{cell:>width$}"),
    };
    rows.iter()
        .map(|row| format!("| {} |", row.iter().enumerate().map(pad).collect::<Vec<_>>().join(" | ")))
        .collect()
}

fn mean_verdict(timed: &[&Outcome]) -> Option<Verdict> {
    let mean = geometric_mean(timed.iter().filter_map(|outcome| outcome.ratio()))?;
    let attained = geometric_mean(timed.iter().filter_map(|outcome| outcome.attainment(MEAN_GOAL)))?;
    let compared = timed.iter().filter(|outcome| outcome.ratio().is_some()).count();
    let mut text =
        format!("{mean:.2}x the best peer over {compared} of {} cases (goal {MEAN_GOAL}x)", timed.len());
    if timed[0].case.reference == Reference::Machine {
        text += &format!(
            "; {:.0}% of the goal, with 90% of the limit as the goal where that is nearer",
            100.0 * attained
        );
    }
    Some(Verdict { met: attained >= 1.0 && compared == timed.len(), text })
}

fn slower_verdict(timed: &[&Outcome]) -> Option<Verdict> {
    timed.iter().find_map(|outcome| outcome.ratio())?;
    let describe = |outcome: &&Outcome| match outcome.ratio() {
        Some(1.0..) => None,
        Some(ratio) => Some(format!("{} ({ratio:.2})", outcome.case.label)),
        None => Some(format!("{} (not compared)", outcome.case.label)),
    };
    let slower: Vec<_> = timed.iter().filter_map(describe).collect();
    let text = if slower.is_empty() { "none".into() } else { slower.join(", ") };
    Some(Verdict { met: slower.is_empty(), text })
}

fn verdicts(outcomes: &[Outcome]) -> Vec<String> {
    let timed: Vec<_> = outcomes.iter().filter(|outcome| outcome.case.is_timed()).collect();
    let named = outcomes.iter().filter_map(|outcome| {
        Some((outcome.case.label.as_str(), outcome.verdict(outcome.case.target.as_ref()?, outcomes)))
    });
    let overall = [("geometric mean", mean_verdict(&timed)), ("slower cases", slower_verdict(&timed))];
    let line = |(name, verdict)| match verdict {
        Some(Verdict { met: true, text }) => format!("- met, {name}: {text}"),
        Some(Verdict { met: false, text }) => format!("- MISSED, {name}: {text}"),
        None => format!("- not measured, {name}"),
    };
    overall.into_iter().chain(named).map(line).collect()
}

/// The lines on a suite as a whole: its geometric mean and its slower cases.
pub fn summary(name: &str, outcomes: &[Outcome]) -> String {
    format!("### {name}\n\n{}\n\n", verdicts(outcomes)[..2].join("\n"))
}

pub fn suite(name: &str, outcomes: &[Outcome], mpis: &[Kind], notes: &[String]) -> String {
    let notes = notes.iter().map(|note| format!("- note: {note}")).collect();
    let remarks = [verdicts(outcomes), notes].concat();
    format!("## {name}\n\n{}\n\n{}\n\n", table(outcomes, mpis).join("\n"), remarks.join("\n"))
}
