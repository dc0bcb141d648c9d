//! Programs that others built for MPICH or Intel MPI, run unchanged.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use weft_tests::{FABRICS, Job, Run, full, outside, prefix};

/// Has the dynamic loader log each library that it starts, and checks that every rank's MPI was Weft.
fn succeeds_on_weft(job: Job, ranks: u32) -> Run {
    let logs = TempDir::new().unwrap();
    let logged = job.env("LD_DEBUG", "libs").env("LD_DEBUG_OUTPUT", logs.path().join("loader"));
    let run = logged.ranks(ranks).limit(if full() { 1800 } else { 240 }).succeeds();
    let logs: String = fs::read_dir(logs.path())
        .unwrap()
        .map(|log| fs::read_to_string(log.unwrap().path()).unwrap())
        .collect();
    let started = logs.lines().filter_map(|line| Some(line.split_once("calling init: ")?.1));
    let mpis: Vec<_> = started
        .filter(|path| path.contains("/libmpi"))
        .map(|path| Path::new(path).canonicalize().unwrap())
        .collect();
    assert_eq!(
        mpis,
        vec![prefix().join("lib/libmpi.so.12").canonicalize().unwrap(); ranks as usize],
        "{run}"
    );
    run
}

fn has_one_size(benchmark: &str) -> bool {
    ["Barrier", "BarrierMT", "Ibarrier", "Fetch_and_op", "Compare_and_swap"].contains(&benchmark)
}

/// The benchmarks that a program lists at its start.
fn listed(run: &Run) -> Vec<&str> {
    let (_, after_heading) = run.stdout.split_once("List of Benchmarks to run:").unwrap();
    let list = after_heading.trim_start_matches(['\n', '#', ' ']).split("\n\n").next().unwrap();
    let lines = list.lines().map(|line| line.trim_matches(['#', ' ']));
    lines
        .take_while(|name| !name.starts_with("Minimum"))
        .filter(|name| !name.is_empty() && !name.contains(' '))
        .collect()
}

fn assert_each_reached(run: &Run, benchmarks: &[&str], bytes: usize) {
    for &name in benchmarks {
        let section = run
            .stdout
            .split("# Benchmarking ")
            .find(|section| section.split_whitespace().next() == Some(name));
        assert!(
            section.is_some_and(|rows| has_one_size(name) || rows.contains(&format!(" {bytes} "))),
            "{name}: {run}"
        );
    }
}

fn iterations() -> &'static str {
    if full() { "100" } else { "2" }
}

/// Every benchmark in the list that the program prints must then run, up to the largest message.
fn whole_default_list(program: &str, ranks: u32, fabric: &str) {
    // IMB-RMA runs its atomics only on two ranks, and leaves them out unless it may start from two.
    let fewest = if program == "IMB-RMA" { 2 } else { ranks };
    let job = Job::of(outside(program)).args(["-iter", iterations(), "-npmin", &fewest.to_string()]);
    let run = succeeds_on_weft(job.fabric(fabric), ranks);
    assert!(listed(&run).len() >= 13, "{run}");
    assert_each_reached(&run, &listed(&run), 4 << 20);
    assert!(run.stdout.contains("All processes entering MPI_Finalize"), "{run}");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Intel builds its benchmarks only for x86-64")]
fn imb_mpi1() {
    for fabric in FABRICS {
        whole_default_list("IMB-MPI1", 2, fabric);
        whole_default_list("IMB-MPI1", 4, fabric);
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Intel builds its benchmarks only for x86-64")]
fn imb_nbc() {
    whole_default_list("IMB-NBC", 4, "shm");
    whole_default_list("IMB-NBC", 2, "tcp");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Intel builds its benchmarks only for x86-64")]
fn imb_rma() {
    whole_default_list("IMB-RMA", 3, "shm");
    whole_default_list("IMB-RMA", 2, "tcp");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Intel builds its benchmarks only for x86-64")]
fn imb_p2p() {
    // Its three-dimensional stencil needs eight ranks.
    let job = Job::of(outside("IMB-P2P")).args(["-iter", iterations(), "-pause", "0", "-msglog", "0:18"]);
    for fabric in FABRICS {
        let run = succeeds_on_weft(job.clone().fabric(fabric), 8);
        assert_eq!(listed(&run).len(), 8, "{run}");
        assert_each_reached(&run, &listed(&run), 1 << 18);
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "Intel builds its benchmarks only for x86-64")]
fn imb_mt() {
    let job = Job::of(outside("IMB-MT"))
        .env("LD_LIBRARY_PATH", outside("../lib"))
        .env("OMP_NUM_THREADS", "2")
        .args(["-thread_level", "multiple", "-check", "on", "-warmup", "1", "-repeat", iterations()])
        .args(["-count", "1,1000,100000"]);
    let benchmarks = "PingPongMT PingPingMT SendRecvMT ExchangeMT UniBandMT BiBandMT BarrierMT BcastMT ReduceMT AllReduceMT";
    for fabric in FABRICS {
        let run = succeeds_on_weft(job.clone().fabric(fabric), 2);
        assert_each_reached(&run, &Vec::from_iter(benchmarks.split(' ')), 800_000);
        assert!(!run.stdout.contains("CHECK FAILURES"), "{run}");
    }
}

#[test]
fn netpipe_integrity() {
    let folder = TempDir::new().unwrap();
    let job = Job::of(outside("NPmpich2"))
        .args(["-i", "-n", "20", "-u", "1048576", "-o"])
        .args([folder.path().join("np.out")]);
    for fabric in FABRICS {
        let run = succeeds_on_weft(job.clone().fabric(fabric), 2);
        assert_eq!(run.stderr.matches("Integrity check passed").count(), 36, "{run}");
    }
}

#[test]
fn scalapack_testers() {
    let folder = outside("../scalapack");
    let (precisions, solvers): (&[_], &[_]) = match full() {
        true => (&["s", "d", "c", "z"], &["lu", "llt", "qr", "inv", "ls"]),
        false => (&["d"], &["lu", "qr"]),
    };
    for name in
        precisions.iter().flat_map(|precision| solvers.iter().map(move |it| format!("x{precision}{it}")))
    {
        let job = Job::of(folder.join(name)).env("LD_LIBRARY_PATH", &folder);
        let run = succeeds_on_weft(job.options(["-wdir".as_ref(), folder.as_os_str()]), 4);
        let count = |words: &str| {
            run.stdout.lines().find_map(|line| line.trim().strip_suffix(words)?.trim().parse().ok())
        };
        assert!(count("tests completed and passed residual checks.") > Some(0), "{run}");
        assert_eq!(count("tests completed and failed residual checks."), Some(0), "{run}");
    }
}
