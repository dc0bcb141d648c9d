//! What to tell the user when a host cannot be started or is lost.

use super::branch::{Branch, Stage};
use super::shell::Shell;
use super::{COMPLAINT, Method, Starter};
use crate::report;

const LARGE_PACKETS: &str =
    "Small packets pass, so the network probably drops large ones: compare the MTU of the hosts and switches";
const FIREWALL: &str = "If a firewall is in the way, set WEFT_PORTS to ports that it lets through";

/// What the agent on a host said as it failed.
pub fn complaint(shell: &Shell, host: &str) -> Option<String> {
    let marks = [format!("{COMPLAINT} on {host}: "), format!("{COMPLAINT}: ")];
    shell
        .lines()
        .iter()
        .find_map(|line| Some(marks.iter().find_map(|mark| line.split_once(mark))?.1.to_owned()))
}

fn last_words(shell: &Shell) -> String {
    let lines = shell.lines();
    lines[lines.len().saturating_sub(3)..].join(" ")
}

/// The link or its shell has ended.
pub fn broken(branch: &Branch, shell: &Shell, starter: &Starter, parent: &str) -> String {
    let (host, name, said) = (branch.host(), starter.name(), last_words(shell));
    let ending = shell.status.map_or("closed the connection".into(), report::ending);
    let why = match complaint(shell, host) {
        Some(complaint) => format!("its agent {complaint}"),
        None if said.is_empty() => format!("{name} {ending}"),
        None => format!("{name} {ending}, saying {said:?}"),
    };
    if branch.stage == Stage::Running {
        let hint = if why.starts_with("its agent") { "" } else { ". The host may have gone down" };
        return format!("lost {host}: {why}{hint}");
    }
    let program = crate::library::launcher().unwrap_or_default();
    let advice = if shell.status.is_some_and(|status| matches!(status.code(), Some(126 | 127))) {
        format!("Every host needs {} and the libraries that it loads", program.display())
    } else if said.contains("Connection to ") && said.contains("timed out") || why.contains("small packets") {
        LARGE_PACKETS.into()
    } else if starter.password_variable().is_some() {
        if said.is_empty() || why.contains("cannot reach") { FIREWALL } else { "Check the allocation" }.into()
    } else {
        format!("On {parent}, `{name} {host} true` must work without a question")
    };
    format!("cannot start ranks on {host}: {why}. {advice}")
}

pub fn silent(branch: &Branch, shell: &Shell, starter: &Starter, parent: &str) -> String {
    let (host, name, seconds) = (branch.host(), starter.name(), starter.patience().as_secs_f64());
    let longer = "WEFT_HOST_TIMEOUT sets how long to wait";
    match branch.stage {
        Stage::Starting => {
            let said = Some(last_words(shell)).filter(|said| !said.is_empty());
            let said = said.map_or(String::new(), |said| format!(", and last said {said:?}"));
            let hint = match starter.method {
                Method::Slurm | Method::Pbs => format!("{FIREWALL}. "),
                // It would have given up sooner on a host that it could not connect to.
                Method::Ssh => format!(
                    "The login may hang (on {parent}, try `ssh {host} true`), or the network may drop large packets (compare the MTUs). "
                ),
                _ => format!("On {parent}, try `{name} {host} true`. "),
            };
            format!(
                "cannot start ranks on {host}: {name} brought no answer in {seconds} s{said}. {hint}{longer}"
            )
        }
        Stage::Greeted => format!(
            "cannot start ranks on {host}: it answered {parent}, but the job never reached it. {LARGE_PACKETS}"
        ),
        _ => format!(
            "lost {host}: {parent} has heard nothing from it for {seconds} s. It is down or cut off ({longer})"
        ),
    }
}

pub fn other_version(host: &str, theirs: &str) -> String {
    let ours = crate::message::GREETING;
    format!(
        "cannot start ranks on {host}: it has {theirs:?}, but this host has {ours:?}. Install the same Weft on every host"
    )
}
