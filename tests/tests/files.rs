//! MPI-IO from C and Fortran, and from Debian's parallel HDF5.

use std::process::Command;

use tempfile::TempDir;
use weft_tests::{FABRICS, Job, Run, compile, prefix, root, run};

#[track_caller]
fn in_new_folder(job: Job) -> Run {
    let folder = TempDir::new().unwrap();
    job.launcher_under(["env".as_ref(), "-C".as_ref(), folder.path().as_os_str()]).succeeds()
}

#[test]
fn the_whole_chapter() {
    for (fabric, ranks) in FABRICS.into_iter().zip([3, 2]) {
        in_new_folder(Job::new("files").ranks(ranks).fabric(fabric));
    }
}

#[test]
fn on_the_standard_abi() {
    let folder = TempDir::new().unwrap();
    let (source, program) = (root().join("tests/programs/files.c"), folder.path().join("files"));
    run(Command::new(prefix().join("bin/mpicc_abi")).arg(source).arg("-o").arg(&program)).succeeded();
    in_new_folder(Job::of(program).args([
        "own_representation",
        "properties",
        "appending_in_sequence",
        "mistakes",
    ]));
}

#[test]
fn a_full_disk_is_an_error_on_every_rank() {
    let small_disk = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        "mount -t tmpfs -o size=1m small . && cd \"$PWD\" && \"$@\"",
        "sh",
    ];
    let folder = TempDir::new().unwrap();
    let job = Job::new("files").args(["full_disk"]).env("SMALL_DISK", "1");
    let job = job.launcher_under(["env".as_ref(), "-C".as_ref(), folder.path().as_os_str()]);
    let run = job.launcher_under(small_disk).succeeds();
    assert_eq!(run.stdout, "ok full_disk\n", "{run}");
    assert!(run.stderr.contains("full_disk: No space left on device"), "{run}");
}

#[test]
fn writes_are_sieved_only_under_locks_that_work() {
    let shim =
        compile("false_locks.so", &[root().join("tests/programs/false_locks.c")], &["-shared", "-fPIC"]);
    for locks in ["working", "absent", "local"] {
        let job = Job::new("files").args(["sievers_spare_each_other", "sieving_spares_neighbours"]);
        in_new_folder(
            job.env("LOCKS", locks).ranks_under(["env", &format!("LD_PRELOAD={}", shim.display())]),
        );
    }
    let atomic = Job::new("files").args(["atomic_mode"]).env("LOCKS", "local");
    let folder = TempDir::new().unwrap();
    let preloaded = format!("LD_PRELOAD={}", shim.display());
    let refused = atomic.ranks_under(["env", "-C", folder.path().to_str().unwrap(), &preloaded]).run();
    assert!(refused.stderr.contains("atomic mode needs byte-range locks"), "{refused}");
}

#[test]
fn fortran() {
    in_new_folder(Job::of(compile(
        "file_calls",
        &[root().join("tests/programs/file_calls.f90")],
        &["-J", env!("CARGO_TARGET_TMPDIR")],
    )));
}

/// Neither the library nor the program is built with Weft.
#[test]
fn parallel_hdf5() {
    let folder = TempDir::new().unwrap();
    let mut compiler = Command::new("h5pcc.mpich");
    compiler.current_dir(&folder).args(["-shlib", "-Wall", "-Wextra", "-Werror", "-o", "columns"]);
    run(compiler.arg(root().join("tests/programs/hdf5/columns.c"))).succeeded();
    for ranks in [2, 3] {
        let run = in_new_folder(Job::of(folder.path().join("columns")).ranks(ranks).env("WEFT_DEBUG", "1"));
        assert!(run.stderr.contains("weft: version") && run.stdout.ends_with("ok independent\n"), "{run}");
    }
}
