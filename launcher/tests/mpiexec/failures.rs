use nix::sys::signal::{Signal, kill};

use crate::harness::*;

/// Rank 2 prints and then fails, while the others wait for it and fail in turn when they are told to end.
fn failing(how: &str) -> Outcome {
    let script = format!(
        "trap 'exit 99' TERM; init; fence
         if ((PMI_RANK == 2)); then printf 'last words'; ulimit -c 0; {how}; else fence; fi"
    );
    let outcome = run("-n 4", &script);
    assert_eq!(outcome.out, "last words");
    outcome
}

#[test]
fn the_first_failure_gives_the_status_and_the_one_report() {
    failing("exit 3").reports(3, &["rank 2 (bash) on ", "status 3", "3 other ranks"]);
    failing("kill -SEGV $$").reports(139, &["rank 2", "SIGSEGV"]);
    failing("kill -KILL $$").reports(137, &["rank 2", "memory"]);
    failing("kill -40 $$").reports(168, &["rank 2", "signal 40"]);
    failing("exit 0").reports(1, &["rank 2", "without calling MPI_Finalize"]);
    failing("abort 256 why; exit 0").reports(1, &["rank 2", "code 256"]);
    failing("tell frobnicate; sleep 600").reports(1, &["rank 2", "frobnicate"]);
}

#[test]
fn when_all_ranks_abort_one_is_heard() {
    let outcome = run("-n 8", "init; fence; abort 7 \"bad input $PMI_RANK\"; exit 1");
    outcome.reports(7, &["aborted"]);
    assert_eq!(outcome.errors.matches("bad input").count(), 1, "{outcome:?}");
}

#[test]
fn the_order_of_failures_holds_when_the_agent_is_slow_to_look() {
    for order in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
        let script = "init; fence; trap 'exit 1$PMI_RANK' USR1; echo $PMI_RANK $$ $PPID
                      while :; do read -r -t 0.02 -u $PMI_FD; done";
        let mut job = Running::start(&mut job("-n 3", script));
        let mut ranks: Vec<_> = (0..3).map(|_| job.pids(1)).collect();
        ranks.sort();
        let agent = ranks[0][2];
        kill(agent, Signal::SIGSTOP).unwrap();
        eventually(|| state(agent) == Some('T'));
        for rank in order {
            kill(ranks[rank][1], Signal::SIGUSR1).unwrap();
            eventually(|| is_gone(ranks[rank][1]));
        }
        kill(agent, Signal::SIGCONT).unwrap();
        job.finish().reports(10 + order[0] as i32, &[&format!("rank {}", order[0])]);
    }
}

#[test]
fn losing_a_peer_is_reported_only_if_no_cause_turns_up() {
    let bereaved = |then| {
        let script = format!(
            "init; ((PMI_RANK)) || abort 1 lost weft_bereaved=1; fence; ((PMI_RANK)) || exit 1; {then}"
        );
        run("-n 2", &script)
    };
    let explained = bereaved("exit 5");
    explained.reports(5, &["rank 1"]);
    assert!(!explained.errors.contains("lost"));
    let unexplained = bereaved("sleep 600");
    unexplained.reports(1, &["rank 0"]);
    assert!(unexplained.errors.starts_with("lost\n"));
}

#[test]
fn a_rank_that_never_joins_does_not_hang_the_others() {
    for delay in ["((PMI_RANK)) && sleep 0.1", "((PMI_RANK)) || sleep 0.1"] {
        let outcome = run("-n 3", &format!("{delay}; ((PMI_RANK == 1)) && exit; init; fence"));
        outcome.reports(1, &["rank 1", "without calling MPI_Init"]);
    }
}

#[test]
fn a_failure_after_finalize_lets_the_others_finish() {
    let outcome = run("-n 2", "init; fence; finalize; ((PMI_RANK)) && exit 4; sleep 0.6; echo saved");
    outcome.reports(4, &["rank 1"]);
    assert_eq!(outcome.out, "saved\n");
}

#[test]
fn a_script_may_run_two_programs_in_turn() {
    assert_eq!(
        run("-n 2", "for turn in 1 2; do init; fence; finalize; done; echo done").sorted_lines(),
        ["done"; 2]
    );
}

#[test]
fn statuses_arrive_even_if_the_parent_ignores_its_children() {
    let mut job = command("env");
    job.args(["--ignore-signal=CHLD", MPIEXEC, "-bind-to", "none", "sh", "-c", "exit 6"]);
    Outcome::of(&mut job).reports(6, &["status 6"]);
}

#[test]
fn a_rank_that_speaks_nonsense_ends_the_job_with_one_line() {
    let commands = "init get_maxes put get barrier_in finalize abort weft_warn weft_service spawn";
    let words = "pmi_version=1 pmi_version= key=a key=PMI_process_mapping value=b exitcode=x exitcode=99999999999 \
                 topic=zz text=00 weft_report=0 part=00 part=01ffffffff part=0200000000 more=1 = cmd= é";
    let [commands, words] = [commands, words].map(|all| Vec::from_iter(all.split_whitespace()));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let mut script = String::from("init; trap '' PIPE; {");
        for _ in 0..6 {
            let some = Vec::from_iter((0..random.usize(..4)).map(|_| *random.choice(&words).unwrap()));
            script += &format!(" tell {} {};", random.choice(&commands).unwrap(), some.join(" "));
        }
        let outcome = run("-n 1", &format!("{script} tell nonsense; }} 2>/dev/null; exec sleep 100"));
        let own = outcome.errors.lines().filter(|line| line.starts_with("mpiexec: rank 0")).count();
        assert!(
            outcome.status == Some(1) && own == 1 && !outcome.errors.contains("panicked"),
            "{script}: {outcome:?}"
        );
    }
}
