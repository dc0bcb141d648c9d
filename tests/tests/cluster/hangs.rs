//! The proof of a hang across hosts, under several launchers, and on networks that hold messages up.

use std::process::Command;

use weft_tests::{Cluster, Job, Run, Slurm, eventually, in_parallel, picture, prefix, program, run};

#[track_caller]
fn reports_a_ring(run: &Run, ranks: u32) {
    let report = [
        format!("ranks 0-{}: MPI_Recv", ranks - 2),
        "waits for a message from rank+1 with tag 7 on MPI_COMM_WORLD".into(),
        format!("rank {}: MPI_Recv", ranks - 1),
        "waits for a message from rank 0 with tag 7 on MPI_COMM_WORLD".into(),
    ];
    assert!(run.code != Some(0) && run.stderr.contains("the job is stuck"), "{run}");
    assert_eq!(picture(&run.stderr), report, "{run}");
}

#[test]
fn a_hang_is_proved_across_hosts() {
    let run = Cluster::new(3).launch(Job::new("hangs").args(["ring"]).ranks(7)).run();
    reports_a_ring(&run, 7);
    assert_eq!(run.code, Some(123), "{run}");
}

#[test]
fn status_reaches_other_hosts() {
    let cluster = Cluster::new(2);
    let _job = cluster.launch(Job::new("hangs").args(["mixed"]).ranks(5)).start();
    eventually(|| {
        let text = run(cluster.hosts[0].command(prefix().join("bin/weft")).arg("status")).succeeded().stdout;
        let words =
            ["5 ranks on 2 hosts", "rank 1 (node1, pid ", "stopped by a signal", "ranks 3-4: MPI_Recv"];
        words.iter().all(|word| text.contains(word))
    });
}

#[test]
fn other_launchers_need_not_help() {
    in_parallel(["pmi2", "pmix", "hydra"], |launcher| {
        let cluster = Cluster::new(2);
        let slurm = (launcher != "hydra").then(|| Slurm::start(&cluster));
        let start = |name: &str, case: &str| {
            let (mut command, words): (Command, _) = match &slurm {
                Some(slurm) => {
                    (slurm.command("srun"), format!("--mpi={launcher} -N2 -n4 --ntasks-per-node=2"))
                }
                None => (
                    cluster.hosts[0].command("/usr/bin/mpiexec.hydra"),
                    "-hosts node0,node1 -ppn 2 -n 4".into(),
                ),
            };
            run(command.args(words.split(' ')).arg(program(name)).arg(case))
        };
        reports_a_ring(&start("hangs", "ring"), 4);
        let case = if slurm.is_some() { "ranks_take_turns" } else { "a_rank_is_stopped" };
        assert!(!start("patient", case).succeeded().stderr.contains("stuck"));
    });
}

#[test]
fn a_message_on_a_slow_or_cut_link_is_waited_for() {
    let cut = "nft 'table inet test { chain output { type filter hook output priority 0; oif eth0 drop; }; }'
               (sleep 5; nft flush ruleset) &";
    in_parallel(["a_short_message_is_held_up", "a_long_message_is_on_its_way"], |case| {
        let cluster = Cluster::new(2);
        cluster.hosts[0].sh("tc qdisc add dev eth0 root tbf rate 1mbit burst 8kb latency 2s");
        let run = cluster.spread(Job::new("patient").args([case]).env("PATIENT_CUT", cut)).succeeds();
        assert!(!run.stderr.contains("stuck"), "{run}");
    });
}
