//! Every function of MPICH's two libraries is in Weft's, and a passing program calls it in each ABI.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use weft_tests::{Job, prefix, run};

use crate::abi::mpich;
use crate::source;

/// A program, its ranks, and its flag or the tests to run of it.
type Program = (&'static str, u32, &'static [&'static str]);

const PROGRAMS: &[Program] = &[
    ("bad_input", 2, &[]),
    ("collective_calls", 4, &[]),
    ("collective_calls", 4, &["-DLARGE"]),
    ("counted_calls", 2, &[]),
    ("counted_calls", 2, &["-DLARGE"]),
    ("datatype_calls", 2, &[]),
    ("epochs", 2, &[]),
    ("files", 2, &[]),
    ("inquiries", 1, &[]),
    ("objects", 4, &[]),
    ("one_sided", 2, &[]),
    (
        "other_jobs",
        2,
        &[
            "each_program_has_its_own_arguments_and_hints",
            "a_process_met_twice_is_the_same",
            "a_socket_joins_two_jobs",
        ],
    ),
    ("request_calls", 1, &[]),
    ("requests", 2, &[]),
    ("sessions", 3, &[]),
    ("small_calls", 4, &[]),
    ("special_requests", 2, &[]),
    ("window_objects", 2, &[]),
];

/// It ends its job, with this status.
const ABORTS: (Program, i32) = (("endings", 2, &["aborts"]), 7);

/// The address of each `MPI_` and `PMPI_` function.
fn functions(library: &Path) -> BTreeMap<String, String> {
    let symbols = run(Command::new("nm").args(["-D", "--defined-only"]).arg(library)).succeeded().stdout;
    let function = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [address, "T" | "W", name] if name.trim_start_matches('P').starts_with("MPI_") => {
            Some((name.into(), address.into()))
        }
        _ => None,
    };
    symbols.lines().filter_map(function).collect()
}

/// Runs a program, and says what it called: the loader logs each function as it binds it, at its first call.
fn calls(wrapper: &str, ((name, ranks, words), status): (Program, i32)) -> Vec<String> {
    let (folder, logs) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (flags, tests): (Vec<&str>, Vec<&str>) = words.iter().partition(|word| word.starts_with('-'));
    let program = folder.path().join(name);
    let mut compiler = Command::new(prefix().join("bin").join(wrapper));
    compiler.arg(source(&format!("{name}.c"))).args(flags);
    run(compiler.args(["-Wall", "-Werror", "-pthread", "-Wl,-z,lazy", "-lm", "-o"]).arg(&program))
        .succeeded();
    let ended = Job::of(program)
        .ranks(ranks)
        .args(tests)
        .fabric("shm")
        .env("WEFT_TEST_SAMPLE", "1")
        .env("WEFT_NAMES_FOLDER", folder.path())
        .env("LD_DEBUG", "bindings")
        .env("LD_DEBUG_OUTPUT", logs.path().join("loader"))
        .options(["-wdir".as_ref(), folder.path().as_os_str()])
        .run();
    assert_eq!(ended.code, Some(status), "{ended}");
    let read = |log: fs::DirEntry| fs::read_to_string(log.path()).unwrap();
    let logs = String::from_iter(fs::read_dir(logs.path()).unwrap().flatten().map(read));
    let by_program = format!("/{name} [0] to ");
    let bindings = logs.lines().filter(|line| line.contains(&by_program));
    bindings.filter_map(|line| Some(line.split(['`', '\'']).nth(1)?.into())).collect()
}

fn is_whole(library: &str, wrapper: &str) {
    let programs = PROGRAMS.iter().map(|&program| (program, 0)).chain([ABORTS]);
    let called = BTreeSet::from_iter(programs.flat_map(|program| calls(wrapper, program)));
    let ours = functions(&prefix().join("lib").join(library));
    // A function and its profiling twin are one piece of code.
    let is_tested = |name: &&String| {
        let usual = name.trim_start_matches('P');
        called.contains(usual) && ours.get(*name) == ours.get(usual)
    };
    let Some(mpich) = mpich() else { return };
    let theirs = functions(&mpich.join("lib").join(library));
    assert!(theirs.len() > 1200, "{theirs:?}");
    let missing = Vec::from_iter(theirs.keys().filter(|name| !ours.contains_key(*name)));
    assert!(missing.is_empty(), "not exported: {missing:?}");
    let untested = Vec::from_iter(theirs.keys().filter(|name| !is_tested(name)));
    assert!(untested.is_empty(), "not called: {untested:?}");
}

#[test]
fn mpichs_abi_is_whole() {
    is_whole("libmpi.so.12", "mpicc");
}

#[test]
fn the_standard_abi_is_whole() {
    is_whole("libmpi_abi.so.1", "mpicc_abi");
}
