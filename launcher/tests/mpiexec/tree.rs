//! Jobs of several agents. The `fork` launcher lets this machine play every host.

use std::io::{Read, Write};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::harness::*;

/// Three levels of agents below the root.
const DEEP: &str = "-launcher fork -fanout 2 -hosts h[1-7] -ppn 2";
/// Each agent starts the next.
const CHAIN: &str = "-launcher fork -fanout 1 -hosts a,b,c";

#[test]
fn every_rank_gets_every_value_and_sees_it_change() {
    let script = r#"init; for round in 1 2; do
        ask put key=k$PMI_RANK value=$((PMI_RANK * round)); fence; sum=0
        for ((rank = 0; rank < PMI_SIZE; rank++)); do ask get key=k$rank; sum=$((sum + ${answer##*=})); done
        sums+="$sum "; fence
    done
    ask get key=absent; sums+=${answer##*=}; ask get key=PMI_process_mapping; echo $sums ${answer##*=}; finalize"#;
    assert_eq!(run(DEEP, script).sorted_lines(), ["91 182 no_such_key (vector,(0,7,2))"; 14]);
}

#[test]
fn a_warning_from_every_host_is_shown_once() {
    let outcome =
        run(DEEP, "init; tell weft_warn topic=61 text=6869; tell weft_warn topic=62 text=686f; finalize");
    assert_eq!((outcome.status, &*outcome.errors), (Some(0), "hi\nho\n"));
}

#[test]
fn a_rank_that_never_joins_is_noticed_on_another_host() {
    run(CHAIN, "((PMI_RANK == 2)) && exit; init; fence").reports(1, &["rank 2 (bash) on c ", "MPI_Init"]);
}

#[test]
fn input_reaches_the_chosen_rank_at_the_end_of_a_chain() {
    let mut input = vec![0; 4 << 20];
    fastrand::Rng::with_seed(2).fill(&mut input);
    let mut job =
        Running::start(&mut job(&format!("{CHAIN} -stdin 2"), "((PMI_RANK == 2)) && exec cat; wc -c >&2"));
    let (mut pipe, mut echoed) = (job.child.stdin.take().unwrap(), Vec::new());
    std::thread::scope(|scope| {
        let input = &input;
        scope.spawn(move || pipe.write_all(input).unwrap());
        job.out.read_to_end(&mut echoed).unwrap();
    });
    assert!(echoed == input);
    assert_eq!(job.finish().errors, "0\n0\n");
}

#[test]
fn a_slow_reader_holds_distant_ranks_back_and_loses_nothing() {
    let mut job =
        Running::start(&mut job(CHAIN, "((PMI_RANK == 2)) || exit 0; echo $$; exec head -c 32M /dev/zero"));
    let rank = job.pids(1)[0];
    std::thread::sleep(Duration::from_secs(1));
    assert!(!is_gone(rank), "its output was taken with no one reading");
    assert_eq!(std::io::copy(&mut job.out, &mut std::io::sink()).unwrap(), 32 << 20);
    assert_eq!(job.finish().status, Some(0));
}

#[test]
fn a_failure_gets_past_output_that_no_one_reads() {
    let script =
        "init; if ((PMI_RANK == 2)); then echo $$; fence; exec sleep 600; fi; fence; echo $$; exec yes";
    let mut job = Running::start(&mut job(CHAIN, script));
    let mut pids = std::iter::repeat_with(|| job.line()).filter_map(|line| line.parse().ok());
    let ranks = [(); 3].map(|()| nix::unistd::Pid::from_raw(pids.next().unwrap()));
    let name = |pid| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap();
    eventually(|| ranks.iter().all(|&rank| name(rank) != "bash\n" && state(rank) == Some('S')));
    let sleeper = ranks.into_iter().find(|&rank| name(rank) == "sleep\n").unwrap();
    nix::sys::signal::kill(sleeper, Signal::SIGABRT).unwrap();
    eventually(|| ranks.into_iter().all(is_gone));
    job.finish().reports(134, &["rank 2 (bash) on c ", "2 other ranks"]);
}

#[test]
fn a_stopped_mpiexec_loses_no_host() {
    let mut job = job(CHAIN, "((PMI_RANK)) || echo ready; read -r line; init; fence; finalize");
    let mut job = Running::start(job.env("WEFT_HOST_TIMEOUT", "5"));
    job.line();
    job.signal(Signal::SIGSTOP);
    std::thread::sleep(Duration::from_secs(6));
    job.signal(Signal::SIGCONT);
    assert!(job.finish().sorted_lines().is_empty());
}

#[test]
fn each_rank_can_have_files_and_a_prefix_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let written = |options: &str, names: [&str; 2]| {
        let mut job = job(&format!("{CHAIN} {options}"), "echo out $PMI_RANK; printf error >&2");
        assert!(Outcome::of(job.current_dir(&folder)).sorted_lines().is_empty());
        names.map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap())
    };
    assert_eq!(
        written("--output-filename logs", ["logs/1/rank.2/stdout", "logs/1/rank.0/stderr"]),
        ["out 2\n", "error"]
    );
    let together = "-outfile-pattern %h.log -errfile-pattern %h.log -prepend-pattern %r%%";
    assert_eq!(written(together, ["a.log", "b.log"]), ["0%out 0\n0%error", "1%out 1\n1%error"]);
    run("-outfile-pattern /proc/%r/log", "true").reports(1, &["cannot write /proc/0/log"]);
}
