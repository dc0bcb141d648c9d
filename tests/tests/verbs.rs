//! Jobs over verbs on soft-RoCE: the counted budgets, and the Intel MPI Benchmarks on good and bad networks.

use std::fs;

use tempfile::TempDir;
use weft_tests::{Guest, Job, Run, full, outside};

/// Runs `script` in front of the job, which is its `"$@"`.
fn under(script: &str, job: Job) -> Job {
    job.launcher_under(["bash", "-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}"), "bash"])
}

/// Fails unless the job passes and the cable has lost some of its packets.
fn lossy(job: Job) -> Job {
    let script = r#"trap 'tc qdisc del dev veth0 root; tc qdisc del dev veth1 root' EXIT
        for end in 0 1; do tc qdisc add dev veth$end root netem loss 2%; done
        "$@"; tc -s qdisc show | grep -q 'dropped [1-9]'"#;
    // On a slow machine, ranks that may choose can end up on one device, which has no cable to lose packets on.
    let job = job.ranks_under(["sh", "-c", r#"exec env "WEFT_VERBS_DEVICES=rxe$PMI_RANK" "$@""#, "sh"]);
    // Soft-RoCE finds many losses only by its timeout.
    under(script, job.env("WEFT_VERBS_TIMEOUT", "60ms"))
}

/// Takes the cable down once the job has sent a megabyte or so.
fn cut_midway(job: Job) -> Job {
    let script = r#"sent() { read -r packets </sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts; }
        sent; enough=$((packets + 500))
        (while sent && ((packets < enough)); do sleep 0.02; done; ip link set veth0 down) &
        exec "$@""#;
    under(script, job)
}

fn ran_every_benchmark(run: &Run) {
    assert!(run.stdout.matches("# Benchmarking ").count() >= 17, "{run}");
    assert!(run.stdout.contains("All processes entering MPI_Finalize"), "{run}");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the guest and Intel's benchmarks are x86-64")]
fn budgets_and_benchmarks() {
    let folder = TempDir::new().unwrap();
    let imb = |ranks: u32, lengths: &str| {
        let file = folder.path().join(lengths);
        fs::write(&file, lengths.replace(',', "\n") + "\n").unwrap();
        let job = Job::of(outside("IMB-MPI1")).ranks(ranks);
        job.args(["-iter", "2", "-npmin", &ranks.to_string(), "-msglen"]).args([file])
    };
    let lengths = if full() { "0,8,1000,8192,20000,100000,1048576,4194304" } else { "0,8,20000,300000" };
    let counted = Job::new("verbs").env("WEFT_VERBS_DEVICES", "rxe0");

    let runs = Guest::new().env("RXE_DEVICES", "2").succeeds(&[
        imb(2, lengths).env("WEFT_VERBS_RINGS", "on"),
        imb(4, "8,40000"),
        lossy(imb(2, "8,40000")),
        lossy(Job::new("traffic").env("WEFT_VERBS_RINGS", "on")),
        counted.clone(),
        counted.clone().env("WEFT_REGISTRATION_CACHE", "off").args(["new_memory_at_an_old_address_is_sent"]),
        // Here the library's memory is shared with the node, though the ranks talk through the device.
        counted.fabric("verbs,shm").args(["memory_from_the_library_is_kept_too"]),
        cut_midway(imb(2, lengths).fabric("verbs,tcp")),
    ]);
    print!("{}", runs[4].stdout);
    let [sound @ .., cut] = &runs[..] else { unreachable!() };
    sound[..3].iter().chain([cut]).for_each(ran_every_benchmark);
    assert!(cut.stderr.contains("lost its verbs connection to rank"), "{cut}");
}
