//! Fortran programs that ran on one node and failed on two under other MPI libraries.

use weft_tests::{Cluster, Job, compile, root};

fn fortran(file: &str) -> Job {
    Job::of(compile(file.split('.').next().unwrap(), &[root().join("tests/programs").join(file)], &[]))
}

#[test]
fn hosts_cloned_from_one_image_run_with_a_real_for_a_tag() {
    let cluster = Cluster::named(&["clone", "clone"]);
    let machines = cluster.home().join("machines");
    std::fs::write(&machines, "10.77.0.1\n10.77.0.2\n").unwrap();
    let job = fortran("same_name.f").ranks(4).options(["-rr", "-machinefile"]).options([machines]);
    let run = job.launcher_under(cluster.hosts[0].enter()).succeeds();
    assert_eq!(run.stdout.matches(" on clone\n").count(), 4, "{run}");
}

#[test]
fn sixteen_ranks_on_four_hosts_transpose_through_indexed_types() {
    Cluster::new(4).launch(fortran("transpose.f90").ranks(16)).succeeds();
}

#[test]
fn an_invalid_communicator_is_the_one_thing_reported() {
    let run = Cluster::new(2).launch(fortran("bad_dup.f90").ranks(4)).run();
    assert_eq!(run.code, Some(1), "{run}");
    assert!(run.stderr.contains("MPI_Comm_dup on rank 3: comm is 0x00000000, but no communicator"), "{run}");
    assert!(run.stderr.contains("bad_dup.f90:10)"), "{run}");
    assert!(run.stderr.lines().count() <= 3 && !run.stderr.contains("Bcast"), "{run}");
}
