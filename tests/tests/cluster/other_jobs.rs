//! Spawning and connecting across hosts, and under other launchers.

use weft_tests::{Cluster, Job, Run, Slurm, outside, program, run};

fn job() -> Job {
    Job::new("other_jobs").env("WEFT_TEST_SAMPLE", "1")
}

#[track_caller]
fn has_children_on(run: &Run, hosts: [&str; 2]) {
    for (child, host) in hosts.iter().enumerate() {
        assert!(run.stdout.contains(&format!("child {child} on {host} has a ring")), "{run}");
    }
}

#[test]
fn children_take_the_free_slots_or_the_host_that_is_named() {
    let cluster = Cluster::new(3);
    let job =
        job().env("HEIRLOOM", "a ring").launcher_under(cluster.hosts[0].enter()).args(["spawns_talkers"]);
    let listed = job.clone().options(["-hosts", "node1,node0:2,node2"]).succeeds();
    has_children_on(&listed, ["node0", "node2"]);
    assert!(listed.stdout.contains("in a universe of 4"), "{listed}");
    has_children_on(&job.env("CHILD_HOST", "node2").succeeds(), ["node2", "node2"]);
}

#[test]
fn jobs_that_span_hosts_meet_and_fail_together() {
    let cluster = Cluster::new(2);
    let job = cluster.launch(job().env("HOME", cluster.home()));
    job.clone().args(["three_jobs_share_a_communicator", "a_process_met_twice_is_the_same"]).succeeds();
    let run = job.args(["spawns_a_crash"]).run();
    assert!(run.code == Some(137) && run.stderr.matches("mpiexec: ").count() == 1, "{run}");
}

#[test]
fn a_job_on_another_host_is_found_by_name() {
    let cluster = Cluster::new(2);
    let on = |host: usize| job().env("HOME", cluster.home()).launcher_under(cluster.hosts[host].enter());
    let server = on(0).args(["serves"]).start();
    on(1).args(["is_served"]).succeeds();
    server.finish().succeeded();
}

#[test]
fn ranks_of_srun_spawn_within_the_allocation() {
    let cluster = Cluster::new(2);
    let slurm = Slurm::start(&cluster);
    let mut srun = slurm.command("srun");
    srun.args([
        "--mpi=pmi2",
        "-N2",
        "-n2",
        "env",
        "HEIRLOOM=a ring",
        "WEFT_TEST_SAMPLE=1",
        "CHILD_HOST=node0",
    ]);
    has_children_on(
        &run(srun.arg(program("other_jobs")).arg("spawns_talkers")).succeeded(),
        ["node0", "node0"],
    );
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Intel builds its launcher only for x86-64")]
fn ranks_of_hydra_spawn() {
    let cluster = Cluster::new(1);
    let mut hydra = cluster.hosts[0].command(outside("mpiexec.hydra"));
    hydra.args(["-n", "2", "env", "HEIRLOOM=a ring", "WEFT_TEST_SAMPLE=1"]);
    has_children_on(
        &run(hydra.arg(program("other_jobs")).arg("spawns_talkers")).succeeded(),
        ["node0", "node0"],
    );
}
