//! Ranks with several lanes, as a rank with several CPUs has under `MPI_THREAD_MULTIPLE`.

use weft_tests::Job;

#[test]
fn communicators_on_different_lanes() {
    Job::new("lanes").env("WEFT_LANES", "3").succeeds_on_each_fabric();
}

#[test]
fn programs_written_for_one_lane() {
    for name in ["threads", "matching", "special_requests", "epochs", "sessions"] {
        Job::new(name).env("WEFT_LANES", "8").succeeds_on_each_fabric();
    }
}

#[test]
fn a_job_keeps_only_the_lanes_that_every_rank_has_ports_for() {
    let own_network = ["unshare", "--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];
    let job = Job::new("threads").fabric("tcp").env("WEFT_LANES", "4").launcher_under(own_network);
    job.env("WEFT_PORTS", "20000-20002").succeeds();
}

#[test]
fn too_many_lanes_are_refused() {
    let run = Job::new("hello").env("WEFT_LANES", "9").run();
    assert!(run.stderr.contains("WEFT_LANES is 9, but a rank has 1 to 8 lanes"), "{}", run.stderr);
}
