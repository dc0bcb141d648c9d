//! A job that is stuck says who waits for whom, and ends. One that can go on is left alone.

use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use weft_tests::{
    FABRICS, Job, Running, compile, eventually, in_parallel, picture, prefix, program, root, run,
};

const STUCK: Option<i32> = Some(123);

/// A case of `hangs.c`, its ranks, and its report.
const CASES: &[(&str, u32, &str)] = &[
    (
        "ring",
        20,
        "ranks 0-18: MPI_Recv
         waits for a message from rank+1 with tag 7 on MPI_COMM_WORLD
         rank 19: MPI_Recv
         waits for a message from rank 0 with tag 7 on MPI_COMM_WORLD",
    ),
    (
        "wrong_tag",
        3,
        "ranks 0, 2: MPI_Finalize
         waits for rank 1
         rank 1: MPI_Recv
         waits for a message from rank 0 with tag 5 on MPI_COMM_WORLD
         has not received a message from rank 0 with tag 6 on MPI_COMM_WORLD",
    ),
    (
        "sends",
        3,
        "rank 0: MPI_Ssend
         waits for rank 2 to receive its message with tag 1 on MPI_COMM_WORLD
         rank 1: MPI_Send
         waits for rank 2 to receive its message with tag 2 on MPI_COMM_WORLD
         rank 2: MPI_Finalize
         waits for ranks 0-1
         has not received a message from rank 0 with tag 1 on MPI_COMM_WORLD
         has not received a message from rank 1 with tag 2 on MPI_COMM_WORLD",
    ),
    (
        "probes",
        3,
        "rank 0: MPI_Probe
         waits for a message from any rank with any tag on reversed
         rank 1: MPI_Mprobe
         waits for a message from rank 2 with tag 3 on reversed
         rank 2: MPI_Finalize
         waits for ranks 0-1",
    ),
    (
        "waits",
        5,
        "rank 0: MPI_Wait
         waits for a message from rank 4 with tag 1 on MPI_COMM_WORLD
         rank 1: MPI_Waitany
         waits for a message from rank 4 with tag 0 on MPI_COMM_WORLD
         waits for a message from rank 4 with tag 1 on MPI_COMM_WORLD
         rank 2: MPI_Waitsome
         waits for a message from rank 4 with tag 0 on MPI_COMM_WORLD
         waits for a message from rank 4 with tag 1 on MPI_COMM_WORLD
         rank 3: MPI_Waitall
         waits for a message from rank 4 with tag 0 on MPI_COMM_WORLD
         rank 4: MPI_Finalize
         waits for ranks 0-3",
    ),
    (
        "skipped_barrier",
        4,
        "ranks 0-2: MPI_Barrier
         waits for rank 3 on MPI_COMM_WORLD
         rank 3: MPI_Finalize
         waits for ranks 0-2",
    ),
    (
        "skipped_allreduce",
        3,
        "ranks 0, 2: MPI_Allreduce
         waits for rank 1 on MPI_COMM_WORLD
         rank 1: MPI_Finalize
         waits for ranks 0, 2",
    ),
    (
        "skipped_ibcast",
        3,
        "rank 0: MPI_Finalize
         waits for ranks 1-2
         ranks 1-2: MPI_Wait
         waits for rank 0 on MPI_COMM_WORLD",
    ),
    (
        "partitions",
        3,
        "rank 0: MPI_Wait
         waits for its own MPI_Pready of every partition
         rank 1: MPI_Wait
         waits for a message from rank 0 with tag 4 on MPI_COMM_WORLD
         rank 2: MPI_Finalize
         waits for ranks 0-1",
    ),
    (
        "skipped_fence",
        3,
        "ranks 0-1: MPI_Win_fence
         waits for rank 2 on window halo
         rank 2: MPI_Finalize
         waits for ranks 0-1",
    ),
    (
        "epochs",
        3,
        "rank 0: MPI_Win_start
         waits for rank 1 to call MPI_Win_post on window halo
         rank 1: MPI_Win_wait
         waits for its origins to call MPI_Win_complete on window halo
         rank 2: MPI_Finalize
         waits for ranks 0-1",
    ),
    (
        "wanted_lock",
        3,
        "rank 0: MPI_Finalize
         waits for rank 1
         has called MPI_Win_lock for rank 2 on window halo
         rank 1: MPI_Win_lock
         waits for the lock of rank 2 on window halo
         rank 2: MPI_Finalize
         waits for rank 1",
    ),
    (
        "skipped_write",
        3,
        "ranks 0, 2: MPI_File_write_at_all
         waits for rank 1 on file FILE
         rank 1: MPI_Finalize
         waits for ranks 0, 2",
    ),
    (
        "skipped_iwrite",
        2,
        "rank 0: MPI_Waitany
         another thread: nonblocking file access
         waits for rank 1 on file FILE
         rank 1: MPI_Finalize
         waits for rank 0",
    ),
    (
        "threads",
        2,
        "rank 0: MPI_Finalize
         waits for rank 1
         rank 1: MPI_Recv
         waits for a message from rank 0 with tag 2 on communicator #2 (size 2)
         another thread: MPI_Waitany
         waits for a message from rank 0 with tag 0 on communicator #1 (size 2)
         waits for a message from rank 0 with tag 1 on communicator #2 (size 2)",
    ),
    (
        "ring_beside_a_thread",
        2,
        "rank 0: MPI_Recv
         waits for a message from rank 1 with tag 7 on MPI_COMM_WORLD
         rank 1: MPI_Recv
         waits for a message from rank 0 with tag 7 on MPI_COMM_WORLD",
    ),
];

fn lines(text: &str) -> Vec<String> {
    text.lines().map(|line| line.trim().into()).collect()
}

/// A target on another node makes its origins wait only when they end their epochs.
fn over_a_network(report: &str) -> String {
    let locked = "a lock or an epoch of rank 2 on window halo\nhas called MPI_Win_lock for rank 2";
    let report =
        report.replace(": MPI_Win_start", ": MPI_Win_complete").replace(": MPI_Win_lock", ": MPI_Win_unlock");
    report
        .replace("rank 1 to call MPI_Win_post", "a lock or an epoch of rank 1")
        .replace("the lock of rank 2", locked)
}

#[test]
fn each_kind_of_hang_is_reported_and_its_twin_is_silent() {
    let folder = TempDir::new().unwrap();
    in_parallel(
        CASES.iter().flat_map(|case| FABRICS.map(|it| (case, it))),
        |(&(name, ranks, report), fabric)| {
            let job = Job::new("hangs").args([name]).ranks(ranks).fabric(fabric).env("WEFT_LANES", "2");
            let file = folder.path().join(format!("{name}.{fabric}"));
            let job = job.env("HANGS_FILE", &file);
            let run = job.run();
            assert_eq!(run.code, STUCK, "{run}");
            assert!(
                run.stderr.starts_with(&format!("mpiexec: the job is stuck: all {ranks} ranks wait")),
                "{run}"
            );
            let report = if fabric == "shm" { report.into() } else { over_a_network(report) };
            assert_eq!(picture(&run.stderr), lines(&report.replace("FILE", file.to_str().unwrap())), "{run}");
            assert_eq!(job.args(["mended"]).succeeds().stderr, "");
        },
    );
}

#[test]
fn a_lock_that_nobody_wants_is_an_error_at_the_end() {
    for job in FABRICS.map(|fabric| Job::new("hangs").args(["forgotten_lock"]).ranks(3).fabric(fabric)) {
        let run = job.run();
        let text = "MPI_Finalize on rank 0: rank 2 is still locked in a window";
        assert!(run.code == Some(1) && run.stderr.contains(text), "{run}");
        assert_eq!(job.args(["mended"]).succeeds().stderr, "");
    }
}

#[test]
fn fortran_calls_are_named_with_their_lines() {
    let job = Job::of(compile("hangs_f90", &[root().join("tests/programs/hangs.f90")], &[])).ranks(3);
    let run = job.run();
    let report = "rank 0: MPI_Recv
        waits for a message from rank 2 with tag 7 on MPI_COMM_WORLD
        rank 1: MPI_Waitall
        waits for a message from rank 2 with tag 8 on MPI_COMM_WORLD
        rank 2: MPI_Allreduce";
    assert!(run.code == STUCK && picture(&run.stderr).starts_with(&lines(report)), "{run}");
    assert_eq!(job.args(["mended"]).succeeds().stderr, "");
}

#[test]
fn a_program_with_no_launcher_is_watched_too() {
    let run = run(Command::new(program("hangs")).arg("ring"));
    let report = "rank 0: MPI_Recv\nwaits for a message from itself with tag 7 on MPI_COMM_WORLD";
    assert_eq!((run.code, picture(&run.stderr)), (STUCK, lines(report)), "{run}");
}

#[test]
fn jobs_that_can_go_on_are_left_alone() {
    let cases = [
        "a_rank_is_away",
        "ranks_take_turns",
        "a_rank_is_stopped",
        "a_rank_tests",
        "sends_are_absorbed",
        "a_thread_sends_late",
        "a_generalised_request_is_open",
        "a_file_is_slow",
        "a_spawned_job_is_away",
        "a_caller_is_late",
    ];
    in_parallel(cases.iter().flat_map(|case| FABRICS.map(|it| (case, it))), |(case, fabric)| {
        let run = Job::new("patient").args([case]).ranks(3).fabric(fabric).succeeds();
        assert!(run.stderr.is_empty() || run.stderr.contains("other threads may still"), "{run}");
    });
}

#[test]
fn a_job_in_doubt_is_reported_and_left_running() {
    let folder = TempDir::new().unwrap();
    let (told, ring) = (folder.path().join("told"), Job::new("hangs").args(["ring"]));
    let mut threaded = Job::new("patient").args(["a_thread_sends_late"]).env("PATIENT_FILE", &told).start();
    let mut asked = ring.clone().env("WEFT_END_HANGS", "off").start();
    let mut traced = ring.ranks_under(["strace", "-o", "/dev/null", "-e", "trace=none"]).start();
    let doubts = ["other threads may still call MPI", "WEFT_END_HANGS=off", "the debugger"];
    for (job, doubt) in [&mut threaded, &mut asked, &mut traced].into_iter().zip(doubts) {
        eventually(|| job.so_far().stderr.contains(doubt));
        let run = job.so_far();
        assert!(run.code.is_none() && run.stderr.contains("rank 0 ("), "{run}");
    }
    std::fs::write(told, "").unwrap();
    threaded.finish().succeeded();
}

fn status(job: &Running) -> weft_tests::Run {
    run(Command::new(prefix().join("bin/weft")).args(["status", &job.id().to_string()]))
}

const MIXED: &str = "rank 0: running, not waiting in MPI
    has a request open for a message from rank 1 with tag 4 on MPI_COMM_WORLD
    has not received a message from rank 1 with tag 0 on MPI_COMM_WORLD
    has not received a message from rank 1 with tag 1 on MPI_COMM_WORLD
    queues: receives 1, sends 0, unreceived messages 2
    rank 1: stopped by a signal
    rank 2: running, and polling MPI
    queues: receives 0, sends 0, unreceived messages 0
    ranks 3-4: MPI_Recv
    waits for a message from rank 0 with tag 9 on MPI_COMM_WORLD
    queues: receives 1, sends 0, unreceived messages 0";

#[test]
fn status_shows_a_running_job_to_its_owner() {
    let job = Job::new("hangs").args(["mixed"]).ranks(5).start();
    eventually(|| picture(&status(&job).stdout) == lines(MIXED));
    let all = run(Command::new(prefix().join("bin/weft")).arg("status")).succeeded();
    assert!(
        all.stdout.contains(&format!("job {}: {}, 5 ranks on 1 host", job.id(), program("hangs").display())),
        "{all}"
    );

    let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
    let name =
        sockets.split(['@', '\n']).find(|name| name.ends_with(&format!("/launcher/{}", job.id()))).unwrap();
    let ask_as = |user: u32| {
        let script = "import os, socket, sys; os.setuid(int(sys.argv[1])); s = socket.socket(socket.AF_UNIX); \
                      s.connect('\\0' + sys.argv[2]); print(s.recv(9999).decode(), end='')";
        run(Command::new("/usr/bin/python3").args(["-c", script, &user.to_string(), name])).succeeded().stdout
    };
    assert!(ask_as(0).contains("5 ranks"));
    assert_eq!(ask_as(65534), "");

    let none = run(Command::new(prefix().join("bin/weft")).args(["status", "nonsense"]));
    assert!(none.code == Some(1) && none.stderr.contains("you have no job \"nonsense\""), "{none}");
}

#[test]
fn status_finds_a_program_with_no_launcher() {
    let job = Running::start(Command::new(program("hangs")).arg("mixed"), Duration::from_secs(120));
    eventually(|| status(&job).stdout.contains("running, not waiting in MPI"));
}

#[test]
fn the_time_limit_shows_the_job_before_it_ends_it() {
    // On a busy machine the ranks may still be starting.
    let run = [2, 6, 30].iter().map(|seconds| {
        let run =
            Job::new("hangs").args(["mixed"]).ranks(5).options(["-timeout", &seconds.to_string()]).run();
        assert!(run.code == Some(124) && run.stderr.contains("reached its time limit"), "{run}");
        run
    });
    let mut pictures = run.map(|run| picture(&run.stderr));
    assert!(pictures.any(|picture| picture == lines(MIXED)));
}
