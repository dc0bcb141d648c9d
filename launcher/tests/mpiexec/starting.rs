use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use weft_pmi::Client;

use crate::harness::*;

#[test]
fn each_program_has_its_own_ranks_environment_and_directory() {
    let show = r#"ask get_appnum; echo "$PMI_RANK/$PMI_SIZE ${answer##*=} $A $B $(pwd -P)""#;
    let mut job = job("--oversubscribe --mca btl self -n 2 -genv A all -x B=all -wdir /", show);
    let script = job.get_args().last().unwrap().to_owned();
    job.args([":", "-env", "A", "own", "-wdir", "/proc", "bash", "-c"]).arg(script);
    assert_eq!(
        Outcome::of(&mut job).sorted_lines(),
        ["0/3 0 all all /", "1/3 0 all all /", "2/3 1 own all /proc"]
    );
}

#[test]
fn arguments_arrive_untouched() {
    let odd = OsStr::from_bytes(b"a b;$(c) *\xff");
    let output = job("", r#"printf '%s|' "$0" "$@""#).arg(odd).args(["", "-n"]).output().unwrap();
    assert_eq!(output.stdout, b"a b;$(c) *\xff||-n|");
}

#[test]
fn a_rank_inherits_no_descriptor_but_its_socket() {
    let count = "ls /proc/self/fd | wc -l";
    let alone: usize = Outcome::of(command("bash").args(["-c", count])).out.trim().parse().unwrap();
    assert_eq!(run("-n 3", count).sorted_lines(), [&(alone + 1).to_string(); 3]);
}

#[test]
fn what_cannot_run_is_refused_once() {
    let folder = tempfile::tempdir().unwrap();
    prepare(folder.path(), "touch data; echo '#!/nowhere' >script; chmod +x script");
    let refusal = |line: &str| Outcome::of(command(MPIEXEC).args(line.split(' ')).current_dir(&folder));
    refusal("-n 4 absent").reports(127, &["absent", "no such program"]);
    refusal("-n 4 ./data").reports(126, &["not an executable"]);
    refusal("-n 4 ./script").reports(127, &["interpreter"]);
    refusal("-wdir data true").reports(2, &["data", "Not a directory"]);
    refusal("--oversubscibe true").reports(2, &["--oversubscribe?"]);
}

#[test]
fn a_thousand_ranks_outgrow_the_soft_limit_on_open_files() {
    let limited = |limit: &str| {
        let script = format!(
            r#"ulimit {limit}; exec "$0" -n 1000 sh -c 'echo cmd=barrier_in >&$PMI_FD; head -n 1 <&$PMI_FD'"#
        );
        Outcome::of(command("bash").args(["-c", &script, MPIEXEC]))
    };
    assert_eq!(limited("-Sn 256").sorted_lines(), ["cmd=barrier_out"; 1000]);
    limited("-n 256").reports(1, &["1000 ranks", "ulimit -Hn"]);
}

#[test]
fn ranks_exchange_values_through_the_client() {
    const TEST: &str = "starting::ranks_exchange_values_through_the_client";
    let value = |rank: u32| (0..2000 * rank).map(|index| (index + rank) as u8).collect::<Vec<_>>();
    // The ranks are this very test, started again.
    let Some(mut client) = Client::from_env().unwrap() else {
        let mut job = command(MPIEXEC);
        job.args(["-bind-to", "none", "-n", "3"])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", TEST]);
        let outcome = Outcome::of(&mut job);
        outcome.reports(9, &["rank 1", "aborted"]);
        return assert!(outcome.errors.starts_with("all went well\n"), "{outcome:?}");
    };
    assert!(Client::from_env().is_err(), "the socket has two owners");
    assert_eq!(client.appnum().unwrap(), Some(0));
    assert!(client.universe_size().unwrap() >= Some(3));
    client.put(&format!("card.{}", client.rank()), &value(client.rank())).unwrap();
    client.fence().unwrap();
    for rank in 0..client.size() {
        assert_eq!(client.get(&format!("card.{rank}")).unwrap(), value(rank));
    }
    client.fence().unwrap();
    match client.rank() {
        1 => client.abort(9, "all went well"),
        _ => client.finalize().unwrap(),
    }
}

#[test]
fn info_shows_the_cores_and_the_installation() {
    let outcome = Outcome::of(command(env!("CARGO_BIN_EXE_weft")).arg("info"));
    let row =
        |name| outcome.sorted_lines().into_iter().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    assert!(status.contains(&format!("Cpus_allowed_list:\t{}\n", row("Usable CPUs"))));
    assert!(row("Library").contains("/lib/libmpi.so.12"));
    assert!(row("  tcp ").starts_with("listens on "));
    if !std::fs::exists("/sys/class/infiniband").unwrap() {
        assert!(row("  verbs ").starts_with("absent: "));
    }
}
