//! RDMA devices that cannot be used, and cables that fail, on soft-RoCE.

use weft_tests::soft_roce::{across, under};
use weft_tests::{Guest, Job, Run};

/// Each rank has a device, at its end of the cable.
fn over(fabrics: &str, job: Job) -> Job {
    across(job.fabric(fabrics), "WEFT_VERBS_DEVICES", "rxe")
}

/// Traffic that goes on while rank 0 runs `command`.
fn outage(fabrics: &str, command: &str) -> Job {
    over(fabrics, Job::new("outage").env("WEFT_TEST_OUTAGE", command))
}

/// Rank 1 can open its devices, but a control group lets it make next to nothing on them.
fn rationed(job: Job) -> Job {
    let ration = r#"groups=/sys/fs/cgroup
        [[ -d $groups/poor ]] || { mount -t cgroup2 none $groups; mkdir $groups/poor; }
        echo +rdma >$groups/cgroup.subtree_control
        for device in rxe0 rxe1; do echo $device hca_object=2 >$groups/poor/rdma.max; done
        exec "$@""#;
    let join = r#"[ $PMI_RANK != 1 ] || echo 0 >/sys/fs/cgroup/poor/cgroup.procs; exec "$@""#;
    under(ration, job).ranks_under(["sh", "-c", join, "sh"])
}

/// Without the right to pass the limit, which root has.
fn with_locked_memory(soft: u32, hard: u32, job: Job) -> Job {
    let limits = format!("--memlock={}:{}", soft << 10, hard << 10);
    job.ranks_under(["prlimit", &limits, "setpriv", "--bounding-set=-ipc_lock"])
}

fn mended(job: Job) -> Job {
    under(r#"tc qdisc del dev veth0 root; exec "$@""#, job)
}

/// The job's one line about verbs has all the `words`.
#[track_caller]
fn check(run: &Run, code: i32, words: &[&str]) {
    let lines = Vec::from_iter(run.stderr.lines().filter(|line| line.contains("verbs")));
    assert!(run.code == Some(code) && lines.len() == 1, "{run}");
    assert!(words.iter().all(|word| lines[0].contains(word)), "{run}");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the guest is x86-64")]
fn verbs_gives_way_to_tcp() {
    let traffic = |fabrics| over(fabrics, Job::new("traffic"));
    let jobs = [
        rationed(traffic("^shm")),
        rationed(traffic("verbs,tcp")),
        with_locked_memory(64, 64, traffic("^shm")),
        with_locked_memory(64, 8 << 10, traffic("verbs")),
        outage("verbs,tcp", "kill -STOP $PPID; sleep 4; kill -CONT $PPID"),
        outage("verbs", "tc qdisc add dev veth0 root netem loss 100%").env("WEFT_HOST_TIMEOUT", "2"),
        traffic("verbs,tcp"),
        mended(outage("verbs,tcp", "ip link set veth0 down")),
    ];
    let guest = Guest::new().env("RXE_DEVICES", "2").env("WEFT_VERBS_TIMEOUT", "200ms");
    let [unusable, named, limited, raised, stopped, last_path, unproved, link_down] = &guest.run(&jobs)[..]
    else {
        unreachable!()
    };
    check(unusable, 0, &["rank 1 on rxe-guest does not use verbs: rxe1:1: cannot make its queues"]);
    check(named, 1, &["names verbs, which cannot work here: rxe1:1"]);
    check(limited, 0, &["all others do not use verbs", "locked-memory limit is 64 KiB", "ulimit -l"]);
    for run in [raised, stopped] {
        assert!(run.code == Some(0) && run.stderr.is_empty(), "{run}");
    }
    check(last_path, 1, &["rank 0 on rxe-guest", "rank 1 on rxe-guest", "no path is left", "verbs: rxe"]);
    check(unproved, 0, &["cannot reach", "over verbs", "and uses tcp"]);
    check(link_down, 0, &["lost its verbs connection", "goes on over tcp"]);
}
