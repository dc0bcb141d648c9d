//! What `weft info` shows.

use anyhow::Result;

use crate::hosts::{self, Cpus, Layout};
use crate::library;

pub fn describe() -> Result<String> {
    let allowed = hosts::allowed_cpus()?;
    let layout = Layout::discover(&allowed)?;
    let prefix = library::prefix()?;
    let installed = |path| match prefix.join(path) {
        path if path.exists() => path.display().to_string(),
        path => format!("{} (missing)", path.display()),
    };
    let groups = |groups: &[Cpus]| {
        format!("{} (CPUs {})", groups.len(), groups.iter().map(ranges).collect::<Vec<_>>().join(" | "))
    };
    let rows = [
        ("Version", crate::VERSION.into()),
        ("Launcher", installed("bin/mpiexec")),
        ("C compiler", installed("bin/mpicc")),
        ("Header", installed("include/mpi.h")),
        ("Library", installed("lib/libmpi.so.12")),
        ("Host", hosts::local_name()?),
        ("Usable CPUs", ranges(&allowed)),
        ("Cores", layout.cores.len().to_string()),
        ("Packages", groups(&layout.packages)),
        ("NUMA nodes", groups(&layout.numa_nodes)),
    ];
    Ok(rows.map(|(name, value)| format!("{name:<13}{value}")).join("\n"))
}

/// Writes CPUs as the kernel does: `0-3,8`.
fn ranges(cpus: &Cpus) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cpus.chunk_by(|low, high| low + 1 == *high).map(range).collect::<Vec<_>>().join(",")
}
