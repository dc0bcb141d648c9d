//! Compiles each program once, and again only when its sources or Weft's header change.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{prefix, root, run};

/// Builds `programs/NAME.c`.
pub fn program(name: &str) -> PathBuf {
    compile(name, &[root().join(format!("tests/programs/{name}.c"))], &[])
}

/// Builds C or Fortran `sources` with extra `flags`, and returns the path of the result.
pub fn compile(name: &str, sources: &[PathBuf], flags: &[&str]) -> PathBuf {
    let prefix = prefix();
    let mut recipe = DefaultHasher::new();
    (&prefix, flags).hash(&mut recipe);
    let folder = root().join(format!("build/tests/{:08x}", recipe.finish() as u32));
    fs::create_dir_all(&folder).unwrap();
    let output = folder.join(name);
    let lock = File::create(folder.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();

    let neighbours = fs::read_dir(sources[0].parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    let headers = neighbours.filter(|path| path.extension().is_some_and(|extension| extension == "h"));
    let mut inputs = headers
        .chain(sources.iter().cloned())
        .chain([prefix.join("include/mpi.h"), prefix.join("bin/mpicc")]);
    let changed = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    if inputs.any(|input| changed(&input) >= changed(&output)) {
        let (wrapper, warnings) = match sources[0].extension().is_some_and(|extension| extension == "c") {
            true => ("bin/mpicc", &["-Wall", "-Wextra", "-Werror"][..]),
            false => ("bin/mpifort", &[][..]),
        };
        let mut compiler = Command::new(prefix.join(wrapper));
        compiler.args(warnings).args(["-O1", "-g", "-pthread", "-o"]).arg(&output);
        run(compiler.args(sources).args(flags).arg("-lm")).succeeded();
    }
    output
}
