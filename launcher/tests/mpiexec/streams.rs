use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

use crate::harness::*;

#[test]
fn a_large_input_reaches_rank_0_exactly_once() {
    let mut input = vec![0; 8 << 20];
    fastrand::Rng::with_seed(1).fill(&mut input);
    let mut job = Running::start(&mut job("-n 3", "exec cat"));
    let (mut pipe, mut echoed) = (job.child.stdin.take().unwrap(), Vec::new());
    std::thread::scope(|scope| {
        let input = &input;
        scope.spawn(move || pipe.write_all(input).unwrap());
        job.out.read_to_end(&mut echoed).unwrap();
    });
    assert!(echoed == input);
    assert_eq!(job.finish().status, Some(0));
}

#[test]
fn lines_of_many_ranks_never_interleave() {
    // `head` writes blocks, which end in mid-line.
    let outcome = run("-l -n 8", r#"yes "$(printf "$PMI_RANK%.0s" {1..300})" | head -n 2000"#);
    let lines = outcome.sorted_lines();
    assert_eq!(lines.len(), 8 * 2000);
    for (rank, own) in lines.chunks(2000).enumerate() {
        let expected = format!("[{rank}] {}", rank.to_string().repeat(300));
        assert!(own.iter().all(|&line| line == expected));
    }
}

#[test]
fn a_prompt_shows_before_its_answer_is_typed() {
    let mut job =
        Running::start(&mut job("-n 2", "((PMI_RANK)) && exit; printf 'name? '; read -r name; echo $name"));
    let mut prompt = [0; 6];
    job.out.read_exact(&mut prompt).unwrap();
    assert_eq!(&prompt, b"name? ");
    job.child.stdin.as_ref().unwrap().write_all(b"Ada\n").unwrap();
    assert_eq!(job.finish().out, "Ada\n");
}

#[test]
fn the_two_streams_stay_apart_or_in_order() {
    let script = "for turn in 1 2; do echo out; echo error >&2; done";
    let apart = run("", script);
    assert_eq!((&*apart.out, &*apart.errors), ("out\nout\n", "error\nerror\n"));
    let (reader, writer) = std::io::pipe().unwrap();
    job("", script).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!(std::io::read_to_string(reader).unwrap(), "out\nerror\nout\nerror\n");
}

#[test]
fn a_slow_reader_holds_the_ranks_back() {
    let mut job = Running::start(&mut job("", "echo $$; exec head -c 64M /dev/zero"));
    let rank = job.pids(1)[0];
    std::thread::sleep(Duration::from_millis(500));
    assert!(!is_gone(rank), "its output was taken with no one reading");
    assert_eq!(std::io::copy(&mut job.out, &mut std::io::sink()).unwrap(), 64 << 20);
    assert_eq!(job.finish().status, Some(0));
}

#[test]
fn output_that_cannot_be_written_ends_the_job() {
    let (_, unread) = std::io::pipe().unwrap();
    let closed = Outcome::of(job("-n 2", "yes").stdout(unread));
    assert_eq!((closed.status, &*closed.errors), (Some(141), ""));
    Outcome::of(job("-n 2", "yes").stdout(File::create("/dev/full").unwrap())).reports(1, &["No space"]);
}

#[test]
fn on_a_terminal_ranks_have_one_too() {
    let line =
        format!("'{MPIEXEC}' -bind-to none sh -c 'read word; test -t 0 && test -t 1 && echo got $word'");
    let mut job = Running::start(command("script").args(["-qec", &line, "/dev/null"]));
    job.child.stdin.as_ref().unwrap().write_all(b"typed\n").unwrap();
    assert_eq!([job.line(), job.line()], ["typed", "got typed"]);
    assert_eq!(job.finish().status, Some(0));
}
