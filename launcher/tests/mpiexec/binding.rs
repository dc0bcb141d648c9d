use std::process::Command;

use crate::harness::*;

const SHOW: &str = "taskset -cp $$ | sed 's/.* //'";

/// Runs a script that can start jobs on `$both`, two CPUs of different cores, or on `$second` alone.
/// A network namespace hides the jobs from all others on the machine.
fn on_two_cores(script: &str) -> Option<(Vec<String>, [String; 3])> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap();
    let cores = Outcome::of(Command::new("lscpu").arg("-p=CPU,CORE")).out;
    let usable = |cpu: &str| {
        let cpu: usize = cpu.parse().unwrap();
        allowed.split(',').any(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            (first.parse().unwrap()..=last.parse().unwrap()).contains(&cpu)
        })
    };
    let mut cpus =
        cores.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(','));
    let (first, core) = cpus.find(|(cpu, _)| usable(cpu)).unwrap();
    let second = cpus.find(|&(cpu, other)| usable(cpu) && other != core);
    let isolated = Outcome::of(command("unshare").args(["-rn", "true"])).status == Some(0);
    let (Some((second, _)), true) = (second, isolated) else {
        eprintln!("SKIPPED: this test needs two cores and a network namespace");
        return None;
    };
    let both = format!("{first},{second}");
    let mut job = command("unshare");
    job.args(["-rn", "taskset", "-c", &both, "bash", "-ec", script]);
    let outcome = Outcome::of(job.envs([("mpiexec", MPIEXEC), ("show", SHOW), ("second", second)]));
    let mut lines: Vec<_> = outcome.sorted_lines().into_iter().map(String::from).collect();
    lines.sort_by_key(|line| (line.len(), line.clone()));
    Some((lines, [first.into(), second.into(), both]))
}

/// Checks the CPU sets that a script's ranks show: 0 and 1 stand for the two CPUs, and 2 for both.
#[track_caller]
fn check(script: &str, expected: &[usize]) {
    if let Some((shown, sets)) = on_two_cores(script) {
        assert_eq!(shown, expected.iter().map(|&set| sets[set].as_str()).collect::<Vec<_>>());
    }
}

#[test]
fn each_rank_gets_a_core_inside_the_inherited_set() {
    check(r#""$mpiexec" -n 2 sh -c "$show""#, &[0, 1]);
    check(r#"taskset -c "$second" "$mpiexec" sh -c "$show""#, &[1]);
    check(r#"taskset -c "$second" "$mpiexec" -n 2 -bind-to core sh -c "$show""#, &[1, 1]);
}

#[test]
fn ranks_that_outnumber_the_cores_are_not_bound() {
    check(r#""$mpiexec" -n 3 sh -c "$show""#, &[2, 2, 2]);
    check(r#""$mpiexec" -n 2 -bind-to none sh -c "$show""#, &[2, 2]);
}

#[test]
fn threads_have_room() {
    check(r#"OMP_NUM_THREADS=2 "$mpiexec" sh -c "$show""#, &[2]);
    check(r#""$mpiexec" -n 2 -x OMP_NUM_THREADS=2 sh -c "$show""#, &[2, 2]);
    let openmp = r#"cd "$(mktemp -d)"; trap 'rm -r "$PWD"' EXIT
        echo 'int system(const char *); int main(int, char **v) { return system(v[1]); }' |
            cc -xc - -Wl,--no-as-needed -fopenmp
        "$mpiexec" a.out "$show""#;
    check(openmp, &[2]);
}

#[test]
fn jobs_that_run_at_once_keep_apart() {
    let script = r#"
        coproc taskset -c "$second" "$mpiexec" sh -c "$show; read line"
        read -r first <&"${COPROC[0]}"; echo "$first"
        "$mpiexec" sh -c "$show"
        "$mpiexec" sh -c "$show"
        "$mpiexec" -n 2 sh -c "$show"
        echo >&"${COPROC[1]}"; wait"#;
    check(script, &[0, 0, 1, 2, 2]);
}
