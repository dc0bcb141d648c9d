//! The library under launchers that are not Weft's, with two ranks on each of two hosts.

use std::process::Command;

use weft_tests::{Cluster, Run, Slurm, outside, program, root, run};

const PLACES: [&str; 4] = [
    "0 of 4 on node0, which has 2",
    "1 of 4 on node0, which has 2",
    "2 of 4 on node1, which has 2",
    "3 of 4 on node1, which has 2",
];

fn with(mut command: Command, words: &str) -> Command {
    command.args(words.split(' '));
    command
}

#[track_caller]
fn says_once(run: &Run, text: &str) {
    assert_eq!(run.stderr.matches(text).count(), 1, "{text}{run}");
}

#[track_caller]
fn runs(mut launcher: Command, protocol: &str) {
    let run =
        run(launcher.args(["env", "WEFT_DEBUG=1", "WEFT_FABRIC=tcp"]).arg(program("launched"))).succeeded();
    let mut lines = Vec::from_iter(run.stdout.lines());
    lines.sort();
    assert_eq!(lines, PLACES, "{run}");
    says_once(&run, &format!("{protocol}, 4 ranks, fabrics: shm"));
    says_once(&run, "rank 3 on node1, pid");
    says_once(&run, "Did you mean WEFT_FABRICS?");
}

#[track_caller]
fn fails(mut launcher: Command, fault: &str) -> Run {
    let run = run(launcher.arg(program("launched")).arg(fault));
    assert_ne!(run.code, Some(0), "{run}");
    run
}

/// Ranks take turns by the clock, so on a busy machine a second may get a word in.
#[track_caller]
fn shared_mistake_is_reported_once(launcher: impl Fn() -> Command, fault: &str, text: &str) {
    if !(0..5).any(|_| fails(launcher(), fault).stderr.matches(text).count() == 1) {
        says_once(&fails(launcher(), fault), text);
    }
}

/// Each failure ends the job, with one report from Weft.
fn ends_cleanly(launcher: impl Fn() -> Command) {
    let aborted = fails(launcher(), "aborts");
    says_once(&aborted, "rank 3 called MPI_Abort");
    assert!(aborted.stdout.contains("last words"), "{aborted}");
    shared_mistake_is_reported_once(&launcher, "all_err", "MPI_Send on rank");
    says_once(&fails(launcher(), "exits"), "rank 3 on node1 exited with status 3 before MPI_Finalize");
}

#[test]
fn srun_with_pmi2() {
    let cluster = Cluster::new(2);
    let slurm = Slurm::start(&cluster);
    let srun = || with(slurm.command("srun"), "--mpi=pmi2 -N2 -n4 --ntasks-per-node=2");
    runs(srun(), "PMI-2");
    runs(with(srun(), "env WEFT_PMI=pmi1"), "PMI-1");
    ends_cleanly(srun);
    fails(with(srun(), "--kill-on-bad-exit"), "crashes");
}

#[test]
fn srun_with_pmix() {
    let cluster = Cluster::new(2);
    let slurm = Slurm::start(&cluster);
    let srun = || with(slurm.command("srun"), "--mpi=pmix -N2 -n4 --ntasks-per-node=2");
    runs(srun(), "PMIx");
    ends_cleanly(srun);
    let missing = fails(with(srun(), "env WEFT_PMIX_LIBRARY=/absent/libpmix.so"), "exits");
    assert!(missing.stderr.contains("cannot be loaded: /absent/libpmix.so"), "{missing}");
}

#[test]
fn srun_with_no_process_manager_names_the_fix() {
    let cluster = Cluster::new(1);
    let slurm = Slurm::start(&cluster);
    let srun = |words| run(with(slurm.command("srun"), words).arg(program("launched")));
    let refused = srun("-n4");
    assert!(refused.code == Some(1) && refused.stdout.is_empty(), "{refused}");
    assert!(refused.stderr.contains("srun --mpi=pmi2 or --mpi=pmix"), "{refused}");
    let alone = "0 of 1 on node0, which has 1\n";
    assert_eq!(srun("-n1").succeeded().stdout, alone);
    assert_eq!(srun("-n2 env WEFT_PMI=none").succeeded().stdout, alone.repeat(2));
}

#[test]
fn mpichs_hydra() {
    let cluster = Cluster::new(2);
    let hydra = || with(cluster.hosts[0].command("/usr/bin/mpiexec.hydra"), "-hosts node0,node1 -ppn 2 -n 4");
    runs(hydra(), "PMI-1");
    runs(with(hydra(), "-pmi-port"), "PMI-1");
    runs(with(hydra(), "env WEFT_PMI=pmi2"), "PMI-2");
    ends_cleanly(hydra);
    shared_mistake_is_reported_once(
        || with(hydra(), "env WEFT_DEBUG=loud"),
        "exits",
        "WEFT_DEBUG is \"loud\"",
    );
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Intel MPI is for x86-64")]
fn intels_hydra() {
    let cluster = Cluster::new(2);
    let hydra = || with(cluster.hosts[0].command(outside("mpiexec.hydra")), "-hosts node0,node1 -ppn 2 -n 4");
    runs(hydra(), "PMI-1");
    ends_cleanly(hydra);
}

#[test]
fn open_mpis_mpirun() {
    let cluster = Cluster::new(2);
    let words = "--allow-run-as-root --bind-to none --mca orte_tmpdir_base /run -H node0:2,node1:2 -n 4";
    let mpirun = || with(cluster.hosts[0].command("/usr/bin/mpirun.openmpi"), words);
    runs(mpirun(), "PMIx");
    ends_cleanly(mpirun);
}

#[test]
fn a_launcher_that_knows_only_the_basic_commands() {
    let cluster = Cluster::new(2);
    for farewell in ["answer", "close", "ignore"] {
        let mut launcher = cluster.hosts[0].command("/usr/bin/python3");
        launcher.arg(root().join("tests/programs/basic_launcher.py"));
        runs(with(launcher, &format!("{farewell} node0,node0,node1,node1")), "PMI-1");
    }
}
