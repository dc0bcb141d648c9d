use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use weft_tests::{Job, compile, prefix, run};

use crate::{place_of, source};

#[test]
fn the_module_converts_every_kind_of_argument() {
    Job::of(compile("fortran_calls", &[source("fortran_calls.F90")], &[])).ranks(3).succeeds();
}

#[test]
fn the_include_file_does_too() {
    Job::of(compile("fortran_calls", &[source("fortran_calls.F90")], &["-DHEADER"])).ranks(3).succeeds();
}

#[test]
fn a_fatal_error_names_the_fortran_line() {
    let run = Job::of(compile("bad_dup", &[source("bad_dup.f90")], &[])).run();
    assert!(run.stderr.contains(&place_of("bad_dup.f90", "MPI_Comm_dup")), "{run}");
}

#[test]
fn every_wrapper_name_builds_a_program() {
    let folder = tempfile::tempdir().unwrap();
    let fortran = ["mpifort", "mpif90", "mpif77", "mpiifort", "mpiifx"].map(|name| (name, "same_name.f"));
    for (name, file) in fortran.into_iter().chain(["mpiicc", "mpiicx"].map(|name| (name, "profiled.c"))) {
        let program = folder.path().join(name);
        run(Command::new(prefix().join("bin").join(name)).arg(source(file)).arg("-o").arg(&program))
            .succeeded();
        run(&mut Command::new(program)).succeeded();
    }
}

#[test]
fn another_compiler_gets_modules_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let (compiler, log) = (folder.path().join("other"), folder.path().join("log"));
    let script = format!(
        "#!/bin/sh\n[ \"$1\" != --version ] || exec echo Other {0}\necho \"$@\" >>{0}\nexec gfortran \"$@\"\n",
        log.display()
    );
    fs::write(&compiler, script).unwrap();
    fs::set_permissions(&compiler, fs::Permissions::from_mode(0o755)).unwrap();
    for _ in 0..2 {
        let mut mpifort = Command::new(prefix().join("bin/mpifort"));
        run(mpifort.env("WEFT_FC", &compiler).arg("-fsyntax-only").arg(source("bad_dup.f90"))).succeeded();
    }
    let log = fs::read_to_string(log).unwrap();
    assert_eq!((log.matches("/mpi.f90").count(), log.matches("bad_dup.f90").count()), (1, 2), "{log}");
}

#[test]
fn a_missing_compiler_is_named() {
    let run = run(Command::new(prefix().join("bin/mpifort")).args(["-fc=no-such-fortran", "x.f90"]));
    assert!(run.code == Some(127) && run.stderr.contains("\"no-such-fortran\"; install one"), "{run}");
}

#[test]
fn mpi_f08_moves_array_sections_in_nonblocking_calls() {
    Job::of(compile("sections", &[source("sections.F90")], &[])).succeeds_on_each_fabric();
}
