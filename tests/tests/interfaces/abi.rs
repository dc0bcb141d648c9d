//! Both ABIs against MPICH 5's headers and libraries.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use weft_tests::{Job, prefix, root, run};

use crate::source;

/// Our header, MPICH's, and the library.
const ABIS: [[&str; 3]; 2] = [
    ["include/mpi.h", "include/mpi.h", "lib/libmpi.so.12"],
    ["include/mpi_abi/mpi.h", "include/mpi_abi.h", "lib/libmpi_abi.so.1"],
];

const TYPES: &str = "Aint Count Offset Status Comm Datatype Errhandler Group Info Message Op Request Session Win \
                     T_enum T_cvar_handle T_pvar_handle T_pvar_session T_cb_safety T_source_order";

pub fn mpich() -> Option<PathBuf> {
    let folder =
        root().join(std::env::var_os("WEFT_OUTSIDE").unwrap_or("build/outside".into())).join("mpich");
    if !folder.exists() {
        // Written past the test harness, which would hide it.
        std::io::Write::write_all(&mut std::io::stderr(), b"skipped: `make outside` did not fetch MPICH\n")
            .unwrap();
        return None;
    }
    Some(folder)
}

fn output(command: &mut Command) -> String {
    run(command).succeeded().stdout
}

fn symbols(library: &Path) -> BTreeSet<String> {
    output(Command::new("nm").args(["-Dj", "--defined-only"]).arg(library))
        .lines()
        .map(String::from)
        .collect()
}

fn exports(library: &Path) -> BTreeSet<String> {
    symbols(library).into_iter().filter(|name| name.trim_start_matches('P').starts_with("MPI")).collect()
}

/// Compiles C `text` after `header`, and returns what it prints.
fn prints(header: &Path, text: &str) -> String {
    let folder = TempDir::new().unwrap();
    let [file, program] = ["main.c", "main"].map(|name| folder.path().join(name));
    fs::write(&file, text).unwrap();
    output(
        Command::new("cc")
            .arg("-I")
            .arg(header.parent().unwrap())
            .arg("-include")
            .args([header, &file])
            .arg("-o")
            .arg(&program),
    );
    output(&mut Command::new(program))
}

#[test]
fn every_constant_size_and_offset_is_mpichs() {
    let Some(mpich) = mpich() else { return };
    for [ours, theirs, _] in ABIS {
        let header = fs::read_to_string(prefix().join(ours)).unwrap();
        let definitions = header.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
        let constants = definitions
            .filter(|(name, value)| {
                name.starts_with("MPI") && !name.contains('(') && !value.starts_with(['"', 'M'])
            })
            .map(|(name, _)| name.to_string());
        let sizes = TYPES.split(' ').map(|name| format!("sizeof(MPI_{name})"));
        let offsets = ["SOURCE", "TAG", "ERROR"].map(|name| format!("offsetof(MPI_Status, MPI_{name})"));
        let lines: String =
            constants.chain(sizes).chain(offsets).map(|it| format!("SHOW({it});\n")).collect();
        let text = format!(
            "#include <stddef.h>\n#include <stdio.h>\n\
             #define SHOW(x) printf(\"%s = %lld in %zu bytes\\n\", #x, (long long)(x), sizeof(x))\n\
             int main(void) {{\n{lines}}}\n"
        );
        let [ours, theirs] = [prefix().join(ours), mpich.join(theirs)].map(|header| prints(&header, &text));
        assert!(ours.lines().count() > 300, "{ours}");
        ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    }
}

#[test]
fn the_standard_abi_has_every_constant() {
    let Some(mpich) = mpich() else { return };
    let names = |header: PathBuf| -> BTreeSet<String> {
        let text = output(Command::new("cc").args(["-E", "-dD", "-P"]).arg(header));
        let words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
        words
            .filter(|word| word.starts_with("MPI_") && !word.contains(char::is_lowercase))
            .map(String::from)
            .collect()
    };
    let [ours, theirs, _] = ABIS[1];
    let (ours, theirs) = (names(prefix().join(ours)), names(mpich.join(theirs)));
    assert_eq!(Vec::from_iter(theirs.difference(&ours)), ["MPI_H_ABI"], "only their include guard");
}

#[test]
fn every_function_is_declared_as_mpich_declares_it_and_exported_with_its_twin() {
    let Some(mpich) = mpich() else { return };
    for [ours, theirs, library] in ABIS {
        let header = fs::read_to_string(prefix().join(ours)).unwrap();
        let is_prototype = |line: &&str| line.ends_with(");") && !line.starts_with(['t', ' ']);
        let (exported, in_mpich) = (exports(&prefix().join(library)), exports(&mpich.join(library)));
        let mut text = String::from("int main(void) {}\n");
        for line in header.lines().filter(is_prototype) {
            let (start, parameters) = line.split_once('(').unwrap();
            let (returns, name) = start.split_once(' ').unwrap();
            let is_wefts_own = name.contains("MPIX_Event_");
            assert!(
                exported.contains(name) && in_mpich.contains(name) != is_wefts_own,
                "{name} in {library}"
            );
            // A second declaration must agree with the first. The brackets keep a macro out of it.
            text += &format!("{returns} ({name})({parameters}\n");
        }
        assert!(text.lines().count() > 800, "{text}");
        prints(&mpich.join(theirs), &text);
    }
}

#[test]
fn a_program_built_with_mpichs_include_file_runs() {
    let Some(mpich) = mpich() else { return };
    let folder = TempDir::new().unwrap();
    let program = folder.path().join("program");
    let mut gfortran = Command::new("gfortran");
    gfortran.args(["-DHEADER", "-fallow-argument-mismatch", "-I"]).arg(mpich.join("include"));
    gfortran.arg(source("fortran_calls.F90")).arg("-o").arg(&program);
    output(
        gfortran.args(["libmpichfort.so.12", "libmpich.so.12"].map(|name| prefix().join("lib").join(name))),
    );
    Job::of(program).succeeds();
}

#[test]
fn a_program_built_with_mpichs_mpi_f08_runs() {
    let folder = TempDir::new().unwrap();
    let program = folder.path().join("program");
    output(
        Command::new("mpifort.mpich")
            .arg("-DMPICH_MODULE")
            .arg(source("sections.F90"))
            .arg("-o")
            .arg(&program),
    );
    // It checks the text of one of our errors, so it cannot pass on MPICH's library.
    Job::of(program).succeeds();
}

#[test]
fn every_procedure_of_mpichs_fortran_modules_is_exported() {
    let Some(mpich) = mpich() else { return };
    let ours = symbols(&prefix().join("lib/libmpifort.so.12"));
    let in_c: BTreeSet<_> =
        exports(&prefix().join(ABIS[0][2])).iter().map(|name| name.to_lowercase()).collect();
    let is_wanted = |name: &&String| match name.split_once("_MOD_mpi_") {
        Some((module, rest)) => {
            ["__mpi_f08_types", "__mpi_f08_callbacks", "__mpi_f08_link_constants", "__mpi_sizeofs"]
                .contains(&module)
                && !rest.contains("2c")
                && !rest.contains("c2f")
                && !rest.contains("_assign_")
        }
        None => name
            .split_once("_f08")
            .is_some_and(|(function, _)| in_c.contains(&function.replace("pmpir_", "pmpi_"))),
    };
    let debians = output(Command::new("cc").arg("-print-file-name=libmpichfort.so.12"));
    for library in [debians.trim().into(), mpich.join("lib/libmpifort.so.12")] {
        let theirs = symbols(&library);
        assert!(theirs.iter().filter(is_wanted).count() > 1000, "{library:?}");
        let missing = Vec::from_iter(theirs.difference(&ours).filter(is_wanted));
        assert!(missing.is_empty(), "{library:?} has {missing:?}");
    }
}

#[test]
fn every_fortran_constant_is_mpichs() {
    let Some(mpich) = mpich() else { return };
    let parameters = |folder: &Path| -> BTreeSet<(String, i64)> {
        let text = fs::read_to_string(folder.join("include/mpif.h")).unwrap();
        let lists =
            text.lines().filter_map(|line| line.trim().strip_prefix("PARAMETER (")?.strip_suffix(')'));
        let parameter = |definition: &str| {
            let (name, value) = definition.split_once('=')?;
            let value = value
                .strip_suffix("-1")
                .and_then(|more| more.parse::<i64>().ok())
                .map(|more| more - 1)
                .or(value.parse().ok())?;
            name.starts_with("MPI_").then(|| (name.to_string(), value))
        };
        lists.flat_map(|list| list.split(", ")).filter_map(parameter).collect()
    };
    let (ours, theirs) = (parameters(&prefix()), parameters(&mpich));
    assert!(ours.len() > 200, "{ours:?}");
    assert!(ours.is_subset(&theirs), "{:?}", ours.difference(&theirs));
}
