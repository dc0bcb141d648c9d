//! Names the limit behind a shortage, which the system's own words for it do not.

use rustix::process::{Resource, getrlimit};

/// The system's words, the limit that can cause them, its option for `ulimit`, and how many bytes its unit is.
const LIMITS: [(&str, Resource, char, u64); 5] = [
    ("Too many open files", Resource::Nofile, 'n', 1),
    ("Cannot allocate memory", Resource::As, 'v', 1024),
    ("Cannot allocate memory", Resource::Data, 'd', 1024),
    // A thread or a process cannot be started.
    ("Resource temporarily unavailable", Resource::As, 'v', 1024),
    ("Resource temporarily unavailable", Resource::Nproc, 'u', 1),
];

/// A last report, with this process's limits that may have caused it. Shortages can strike any call, so they
/// are recognised here and not at each.
pub fn with_limits(report: &str) -> String {
    let limit = |&(words, resource, option, unit): &(&str, Resource, char, u64)| {
        let value =
            getrlimit(resource).current.filter(|_| report.contains(words) && !report.contains("ulimit"))?;
        Some(format!("`ulimit -{option}`, which is {}", value / unit))
    };
    match Vec::from_iter(LIMITS.iter().filter_map(limit)).join(", or ") {
        none if none.is_empty() => report.into(),
        limits => format!("{}; raise {limits}", report.trim_end_matches('.')),
    }
}
