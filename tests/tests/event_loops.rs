//! Programs that wait on MPI and on sockets at once: in C with epoll, and in Rust with tokio.

use weft_tests::{Job, example, picture};

#[test]
fn c_waits_in_epoll() {
    for (ranks, lanes) in [(2, "1"), (3, "2")] {
        Job::new("event_loop").ranks(ranks).env("WEFT_LANES", lanes).succeeds_on_each_fabric();
    }
}

#[test]
fn rust_awaits_its_requests_and_idles_for_free() {
    for run in Job::of(example("server")).args(["1000"]).ranks(3).succeeds_on_each_fabric() {
        let idle = run.stdout.strip_prefix("an idle second took ").and_then(|it| it.strip_suffix(" us\n"));
        assert!(idle.is_some_and(|it| it.parse::<u32>().unwrap() < 10_000), "{run}");
    }
}

#[test]
fn a_rust_program_that_blocks_for_ever_is_reported() {
    let run = Job::of(example("server")).args(["stuck"]).run();
    assert_eq!(run.code, Some(123), "{run}");
    let report = picture(&run.stderr);
    let last = ["rank 1: recv_slice", "waits for a message from rank 0 with tag 2 on the world"];
    assert_eq!(report[2..], last, "{run}");
}
