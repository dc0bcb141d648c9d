//! Debian's Slurm on test hosts. The controller runs on host 0, and every host is a node with four CPUs.
//!
//! ```no_run
//! use weft_tests::{Cluster, Slurm, run};
//!
//! let cluster = Cluster::new(2);
//! let slurm = Slurm::start(&cluster);
//! run(slurm.command("salloc").args(["-N2", "srun", "hostname"])).succeeded();
//! ```

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::run::PATIENCE;
use crate::{Cluster, run};

/// The daemons end with their hosts.
pub struct Slurm<'a> {
    cluster: &'a Cluster,
    folder: PathBuf,
}

impl<'a> Slurm<'a> {
    pub fn start(cluster: &'a Cluster) -> Self {
        let slurm = Slurm { cluster, folder: cluster.home().join("slurm") };
        fs::create_dir(&slurm.folder).unwrap();
        let (folder, nodes) = (slurm.folder.display(), cluster.list());
        // Each host has its own /run.
        let configuration = format!(
            "ClusterName=weft
             SlurmctldHost=node0
             SlurmUser=root
             AuthInfo=socket=/run/munge.socket
             StateSaveLocation=/run/slurm-state
             SlurmdSpoolDir=/run/slurm-spool
             TmpFS=/run
             SlurmctldLogFile={folder}/controller.log
             SlurmdLogFile={folder}/%n.log
             ProctrackType=proctrack/linuxproc
             TaskPlugin=task/none
             SelectType=select/cons_tres
             SelectTypeParameters=CR_CPU
             SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
             SlurmdParameters=config_overrides
             MessageTimeout=60
             MpiDefault=none
             MailProg=/bin/true
             NodeName={nodes} CPUs=4
             PartitionName=all Nodes=ALL Default=YES State=UP\n"
        );
        fs::write(slurm.folder.join("slurm.conf"), configuration).unwrap();
        // Test hosts have no cgroups. Nothing above uses them, but slurmd would look for their version.
        fs::write(slurm.folder.join("cgroup.conf"), "CgroupPlugin=cgroup/v1\n").unwrap();
        fs::write(slurm.folder.join("key"), [7; 32]).unwrap();
        for (index, host) in cluster.hosts.iter().enumerate() {
            host.sh(&format!(
                "export SLURM_CONF='{folder}/slurm.conf'
                 install -m 400 '{folder}/key' /run/munge.key
                 mkdir /run/slurm-state /run/slurm-spool
                 /usr/sbin/munged --force --socket=/run/munge.socket --key-file=/run/munge.key \
                     --pid-file=/run/munge.pid --seed-file=/run/munge.seed --log-file=/run/munge.log
                 if [ {index} = 0 ]; then
                     /usr/sbin/slurmctld
                     until ss -Hltn | grep -q :6817; do sleep 0.02; done
                 fi
                 /usr/sbin/slurmd -N node{index}"
            ));
        }
        let deadline = Instant::now() + PATIENCE;
        while run(slurm.command("sinfo").args(["--noheader", "--format=%T"])).stdout != "idle\n" {
            assert!(Instant::now() < deadline, "Slurm did not start:\n{}", slurm.log());
            std::thread::sleep(Duration::from_millis(50));
        }
        slurm
    }

    /// A command on host 0 that can reach the controller, such as `srun`, `salloc` or `sbatch`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.cluster.hosts[0].command(program);
        command.env("SLURM_CONF", self.folder.join("slurm.conf"));
        command
    }

    /// What the controller and the first node have logged.
    pub fn log(&self) -> String {
        ["controller.log", "node0.log"]
            .map(|name| fs::read_to_string(self.folder.join(name)).unwrap_or_default())
            .concat()
    }
}
