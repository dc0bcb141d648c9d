//! Jobs over verbs on soft-RoCE: the counted budgets, and the Intel MPI Benchmarks on good and bad networks.

use weft_tests::soft_roce::{self, Benchmarks, across, cut_midway, ran_every_benchmark};
use weft_tests::{Guest, Job, full, program};

fn lossy(job: Job) -> Job {
    // On a slow machine, ranks that may choose can end up on one device, which has no cable to lose packets on.
    // Soft-RoCE finds many losses only by its timeout.
    soft_roce::lossy(across(job, "WEFT_VERBS_DEVICES", "rxe").env("WEFT_VERBS_TIMEOUT", "60ms"))
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the guest and Intel's benchmarks are x86-64")]
fn budgets_and_benchmarks() {
    let benchmarks = Benchmarks::default();
    let imb = |ranks, lengths| benchmarks.job(ranks, lengths);
    let lengths = if full() { "0,8,1000,8192,20000,100000,1048576,4194304" } else { "0,8,20000,300000" };
    let counted = Job::new("budgets").env("WEFT_VERBS_DEVICES", "rxe0");

    let runs = Guest::new().env("RXE_DEVICES", "2").succeeds(&[
        imb(2, lengths).env("WEFT_VERBS_RINGS", "on"),
        imb(4, "8,40000"),
        lossy(imb(2, "8,40000")),
        lossy(Job::new("traffic").env("WEFT_VERBS_RINGS", "on")),
        counted.clone(),
        counted.clone().env("WEFT_REGISTRATION_CACHE", "off").args(["new_memory_at_an_old_address_is_sent"]),
        counted.clone().ranks_under([program("confine")]).args(["new_memory_at_an_old_address_is_sent"]),
        Job::new("traffic").ranks(4).env("WEFT_CONNECTIONS", "1"),
        // Here the library's memory is shared with the node, though the ranks talk through the device.
        counted.fabric("verbs,shm").args(["memory_from_the_library_is_kept_too"]),
        cut_midway(imb(2, lengths).fabric("verbs,tcp")),
    ]);
    print!("{}", runs[4].stdout);
    let [sound @ .., cut] = &runs[..] else { unreachable!() };
    sound[..3].iter().chain([cut]).for_each(ran_every_benchmark);
    assert!(cut.stderr.contains("lost its verbs connection to rank"), "{cut}");
}
