//! What tests of jobs that wait share.

use std::time::{Duration, Instant};

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// For cases that mostly sleep.
pub fn in_parallel<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| cases.into_iter().for_each(|case| _ = scope.spawn(|| test(case))));
}

/// The lines of a report on what ranks wait for, without processes and places. Each place must hold its call.
#[track_caller]
pub fn picture(report: &str) -> Vec<String> {
    let plain = |line: &str| {
        let line =
            match line.split_once(" (").filter(|_| line.starts_with("rank ")).zip(line.split_once("): ")) {
                Some(((ranks, _), (_, state))) => format!("{ranks}: {state}"),
                None => line.into(),
            };
        let Some((words, (file, number))) =
            line.split_once(" at ").and_then(|(words, place)| Some((words, place.rsplit_once(':')?)))
        else {
            assert!(!line.contains(": MPI_"), "{line} has no place");
            return line;
        };
        let (source, call) = (std::fs::read_to_string(file).unwrap(), words.rsplit(' ').next().unwrap());
        let text = source.lines().nth(number.parse::<usize>().unwrap() - 1).unwrap();
        assert!(text.contains(&format!("{call}(")), "{line} is {text}");
        words.into()
    };
    report.lines().filter(|line| line.starts_with("  ")).map(|line| plain(line.trim())).collect()
}
