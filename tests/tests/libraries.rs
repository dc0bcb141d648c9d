//! Jobs over the fabrics that a library carries: libfabric and uDAPL.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;
use weft_tests::soft_roce::{Benchmarks, across, cut_midway, lossy, ran_every_benchmark};
use weft_tests::{Guest, Job, Run, Running, compile, full, in_parallel, root, run};

fn over_ofi(job: Job, provider: &str, device: &str) -> Job {
    job.fabric("ofi").env("FI_PROVIDER", provider).env("WEFT_OFI_DEVICE", device)
}

/// Under the profile in tests/efa, whose `efa_2` has RDMA and whose `efa_0` has none.
fn over_efa(job: Job, device: &str) -> Job {
    static PROFILE: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = root().join("build/tests/efa");
        run(Command::new(root().join("tests/efa/build")).arg(&folder)).succeeded();
        folder
    });
    over_ofi(job, "efa", device).env("FI_PROVIDER_PATH", &*PROFILE)
}

fn messages(over: impl Fn(Job) -> Job) {
    let mut jobs = vec![Job::new("transfers"), Job::new("traffic").ranks(3), Job::new("progress")];
    if full() {
        jobs.extend(["matching", "requests", "threads", "flow", "host_program"].map(Job::new));
    }
    for job in jobs {
        assert_eq!(over(job.env("WEFT_TEST_SAMPLE", "1")).succeeds().stderr, "");
    }
}

#[test]
fn efa_direct_with_reads() {
    messages(|job| over_efa(job, "efa_2"));
}

#[test]
fn efa_direct_without_reads() {
    messages(|job| over_efa(job, "efa_0"));
}

#[test]
fn libfabrics_tcp() {
    messages(|job| over_ofi(job, "tcp", "lo"));
}

#[test]
fn libfabrics_udp() {
    messages(|job| over_ofi(job, "udp;ofi_rxd", "lo"));
}

#[test]
fn reads_that_never_end_move_to_tcp() {
    let run =
        over_efa(Job::new("traffic").env("WEFT_TEST_SAMPLE", "1"), "stuck").fabric("ofi,tcp").succeeds();
    assert!(run.stderr.contains("efa-direct stuck") && run.stderr.contains("tcp"), "{run}");
}

fn stall_and_abort(folder: &TempDir) -> Job {
    let job = Job::new("stall_and_abort").args([folder.path()]).args([if full() { "40" } else { "8" }]);
    job.ranks(4).env("WEFT_HOST_TIMEOUT", "6")
}

fn the_abort_is_the_one_report(run: &Run) {
    assert_eq!((run.code, &run.stdout[..]), (Some(42), "cannot write the results\n"), "{run}");
    assert!(run.stderr.contains("rank 3 ") && run.stderr.contains("aborted"), "{run}");
    assert!(run.stderr.lines().count() <= 2, "{run}");
}

#[test]
fn ranks_stall_and_one_aborts_over_efa() {
    the_abort_is_the_one_report(&over_efa(stall_and_abort(&TempDir::new().unwrap()), "efa_2").run());
}

const REGISTRY: &str = r#"
cma0 u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "veth0 0" ""
cma1 u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "veth1 0" ""
scm0 u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 "rxe0 1" ""
scm1 u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 "rxe1 1" ""
"#;

fn keeps_its_budgets(run: &Run) {
    assert_eq!(run.code, Some(0), "{run}");
    print!("{}", run.stdout);
}

/// After the `first` jobs, whose runs it returns: IMB-MPI1 on a sound cable, a lossy one and one that is cut.
fn benchmarks(guest: Guest, fabric: &str, over: impl Fn(Job) -> Job, first: &[Job]) -> Vec<Run> {
    let benchmarks = Benchmarks::default();
    let lengths = if full() { "0,8,1000,8192,20000,100000,1048576,4194304" } else { "0,8,20000,300000" };
    let imb = |lengths| over(benchmarks.job(2, lengths)).limit(300);
    let mut jobs = [first, &[imb(lengths)]].concat();
    jobs.push(lossy(imb("8,40000")));
    jobs.push(cut_midway(imb(lengths)).fabric(&format!("{fabric},tcp")));
    let mut runs = guest.env("RXE_DEVICES", "2").env("WEFT_FABRICS", fabric).run(&jobs);
    let own = Vec::from_iter(runs.drain(first.len()..).map(Run::succeeded));
    own.iter().for_each(ran_every_benchmark);
    let (cut, uncut) = own.split_last().unwrap();
    uncut.iter().for_each(|run| assert!(run.stderr.is_empty(), "{run}"));
    assert!(cut.stderr.contains(&format!("its {fabric} connection")), "{cut}");
    print!("{}", cut.stderr);
    runs
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the guest and Intel's benchmarks are x86-64")]
fn rxm_on_soft_roce() {
    let (source, flags) = (root().join("tests/programs/quick_retries.c"), ["-shared", "-fPIC", "-lrdmacm"]);
    let shim = format!("LD_PRELOAD={}", compile("quick_retries.so", &[source], &flags).display());
    let over = |job| across(job, "WEFT_OFI_DEVICE", "rxe").ranks_under(["env", &shim]);
    let budgets = Job::new("budgets").env("WEFT_OFI_DEVICE", "rxe0");
    let runs = benchmarks(Guest::new().env("FI_PROVIDER", "verbs,ofi_rxm"), "ofi", over, &[budgets]);
    keeps_its_budgets(&runs[0]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the guest and Intel's benchmarks are x86-64")]
fn dapl_on_soft_roce() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("dat.conf"), REGISTRY).unwrap();
    // Soft-RoCE finds many losses only by its timeout, which is otherwise 4 s.
    let guest = Guest::new().env("DAT_OVERRIDE", folder.path().join("dat.conf")).env("DAPL_ACK_TIMER", "14");
    let case_d = across(stall_and_abort(&folder), "WEFT_DAPL_PROVIDER", "cma").limit(300);
    let budgets = Job::new("budgets").env("WEFT_DAPL_PROVIDER", "scm0");
    let runs = benchmarks(guest, "dapl", |job| across(job, "WEFT_DAPL_PROVIDER", "scm"), &[case_d, budgets]);
    the_abort_is_the_one_report(&runs[0]);
    keeps_its_budgets(&runs[1]);
}

/// One job that hangs after some traffic, and one that only seems to.
fn stuck_and_stopped() -> [Job; 2] {
    [Job::new("hangs").args(["wanted_lock"]).ranks(3), Job::new("patient").args(["a_rank_is_stopped"])]
}

fn only_the_first_is_ended(runs: &[Run]) {
    assert!(runs[0].code == Some(123) && runs[0].stderr.contains("MPI_Win_unlock at"), "{}", runs[0]);
    assert_eq!((runs[1].code, &*runs[1].stderr), (Some(0), ""), "{}", runs[1]);
}

#[test]
fn hangs_are_proved_over_libfabric() {
    let ways: [fn(Job) -> Job; 3] = [
        |job| over_efa(job, "efa_2"),
        |job| over_ofi(job, "tcp", "lo"),
        |job| over_ofi(job, "udp;ofi_rxd", "lo"),
    ];
    in_parallel(ways, |over| {
        only_the_first_is_ended(&stuck_and_stopped().map(|job| over(job).start()).map(Running::finish))
    });
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the guest is x86-64")]
fn hangs_are_proved_on_soft_roce() {
    if !full() {
        return println!("skipped: it boots a guest, which `make test-full` has time for");
    }
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("dat.conf"), REGISTRY).unwrap();
    let verbs = stuck_and_stopped().map(|job| job.fabric("verbs").env("WEFT_VERBS_RINGS", "on"));
    let dapl = stuck_and_stopped().map(|job| job.fabric("dapl").env("WEFT_DAPL_PROVIDER", "scm0"));
    let guest = Guest::new().env("DAT_OVERRIDE", folder.path().join("dat.conf"));
    guest.run(&[verbs, dapl].concat()).chunks(2).for_each(only_the_first_is_ended);
}
