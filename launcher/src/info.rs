//! What `weft info` shows.

use anyhow::Result;

use crate::library;
use crate::machine::{self, Cpus, Layout, ranges};

pub fn describe() -> Result<String> {
    let allowed = machine::allowed_cpus()?;
    let layout = Layout::discover(&allowed, false)?;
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
        ("Host", machine::name()?),
        ("Usable CPUs", ranges(&allowed)),
        ("Cores", layout.cores.len().to_string()),
        ("Packages", groups(&layout.packages)),
        ("NUMA nodes", groups(&layout.numa_nodes)),
    ];
    Ok(rows.map(|(name, value)| format!("{name:<13}{value}\n")).concat() + &fabrics()? + &settings())
}

fn fabrics() -> Result<String> {
    let mut text = "\nFabrics, best first\n".to_owned();
    for (name, lines) in weft_fabrics::survey(&machine::name()?)? {
        text += &format!("  {name:<7}{}\n", lines.join("\n         "));
    }
    Ok(text)
}

fn settings() -> String {
    let mut lines = vec!["\nSettings".to_owned()];
    for entry in weft_settings::ALL {
        let (name, kind, meaning) = (entry.name, entry.kind, entry.meaning);
        lines.push(match entry.given() {
            Some((variable, value)) => format!("  {name}={value} ({kind}, set by {variable})"),
            None => format!("  {name}={} ({kind}, default)", entry.default),
        });
        lines.push(format!("      {meaning}"));
    }
    lines.extend(weft_settings::unknown_names().iter().map(|name| weft_settings::warning(name)));
    lines.extend(weft_settings::check().err());
    lines.join("\n")
}
