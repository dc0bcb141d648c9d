//! Benchmarks of starting and ending jobs. They run on test hosts, and so need root.

pub mod beside_peers;
pub mod scale;

use std::ffi::{OsStr, OsString};
use std::process::Command;

use weft_tests::Cluster;

use crate::cases::Launch;
use crate::contender::{Contender, Kind};

/// Runs a program from the cluster's first host, with the ranks in equal blocks on its first few `hosts`.
fn command(contender: &Contender, program: &str, cluster: &Cluster, hosts: u32, ranks: u32) -> Command {
    let local = contender.command(program, Launch { ranks, ..Launch::PAIR });
    // The peers' settings keep them within one host.
    let widen = |word: &OsStr| match word.to_str().filter(|_| hosts > 1) {
        Some("lo") => OsString::from("eth0"),
        Some("self,sm") => "self,sm,tcp".into(),
        _ => word.into(),
    };
    let mut command = cluster.hosts[0].command(local.get_program());
    command.envs(local.get_envs().filter_map(|(name, value)| Some((name, widen(value?)))));
    if hosts > 1 {
        let list: Vec<_> = (0..hosts).map(|host| format!("node{host}:{}", ranks / hosts)).collect();
        if matches!(contender.kind, Kind::OpenMpi | Kind::OpenMpiUcx) {
            command.args(["-x", "UCX_NET_DEVICES", "--host", &list.join(",")]);
        } else {
            command.args(["-hosts", &list.join(",")]);
        }
    }
    command.args(local.get_args().map(widen));
    command
}
