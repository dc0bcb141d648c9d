//! Reads the files that people write for `mpiexec`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MOST_MIB: u64 = 64;

/// Each line with its number, however the file was saved.
pub fn lines(path: &Path) -> Result<Vec<(usize, String)>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((MOST_MIB << 20) + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MOST_MIB << 20, "{} is larger than {MOST_MIB} MiB", path.display());
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let lines = text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r'));
    // Files that were joined with `cat` have a byte order mark at each seam.
    let lines = (1..).zip(lines.map(|line| line.trim_start_matches('\u{feff}')));
    Ok(lines
        .filter(|(_, line)| !line.trim().is_empty())
        .map(|(number, line)| (number, line.into()))
        .collect())
}

pub fn place(path: &Path, line: usize) -> String {
    format!("{}, line {line}", path.display())
}
