//! Test hosts: each has its own network, host name, pid, IPC and mount namespaces, and a real `sshd`.
//!
//! ```no_run
//! use weft_tests::{Cluster, Job};
//!
//! let cluster = Cluster::new(2);
//! cluster.hosts[1].sh("ip link set eth0 mtu 1280");
//! cluster.spread(Job::new("ordering").ranks(4)).succeeds();
//! ```
//!
//! Host N is `nodeN`, at 10.77.0.(N+1) on `eth0`. Its cable ends at the port `eth0-N` of the switch's bridge
//! `net0`. Nothing leads outside, so clusters cannot disturb each other. All hosts see this machine's files,
//! except for `/run`, `/dev/shm` and root's home. A host ends with its `Host`, or with this process.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::{Job, Run, run};

pub struct Cluster {
    pub hosts: Vec<Host>,
    /// Holds the bridges. It has no address.
    pub switch: Host,
    networks: u8,
    folder: TempDir,
}

impl Cluster {
    /// A command for a host, which resets one of its busy TCP connections. A reset that data has overtaken is
    /// ignored, so it tries until the connections have changed.
    pub const RESET: &str =
        "ends() { ss -Htn state established | awk '{print $3, $4}' | sort; }; before=$(ends)
        while [ \"$(ends)\" = \"$before\" ]; do
            nft 'table inet once { chain input { type filter hook input priority 0; meta length gt 1000 \
                 meta l4proto tcp limit rate 1/hour burst 1 packets reject with tcp reset; }; }'
            sleep 0.3; nft delete table inet once
        done";

    pub fn new(hosts: usize) -> Cluster {
        Cluster::named(&(0..hosts).map(alias).collect::<Vec<_>>())
    }

    /// Hosts with these host names, which need not differ and do not resolve. `nodeN` still reaches each.
    pub fn named(names: &[impl AsRef<str>]) -> Cluster {
        assert!(names.len() < 255, "a test network has 254 addresses");
        let folder = TempDir::new().unwrap();
        configure(folder.path(), names.len());
        let mut switch = Host::boot(folder.path(), "switch");
        let mut hosts: Vec<_> = names.iter().map(|name| Host::boot(folder.path(), name.as_ref())).collect();
        hosts.iter_mut().chain([&mut switch]).for_each(Host::wait_until_ready);
        let mut cluster = Cluster { hosts, switch, networks: 0, folder };
        cluster.add_network();
        cluster
    }

    /// Joins the hosts by network K, counted from 0: `ethK` at 10.77.K.(N+1), bridge `netK`, ports `ethK-N`.
    pub fn add_network(&mut self) {
        let network = self.networks;
        self.networks += 1;
        let mut cabling = format!("link add name net{network} up type bridge mcast_snooping 0\n");
        for (index, host) in self.hosts.iter().enumerate() {
            let (port, peer) = (format!("eth{network}-{index}"), host.namespace("net"));
            cabling += &format!(
                "link add name {port} master net{network} up type veth peer name eth{network} netns {peer}\n"
            );
        }
        self.switch.configure_network(&cabling);
        for (index, host) in self.hosts.iter().enumerate() {
            let address = Self::address(network, index);
            host.configure_network(&format!(
                "address add {address}/24 dev eth{network}\nlink set eth{network} up\n"
            ));
        }
    }

    pub fn address(network: u8, host: usize) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, network, host as u8 + 1)
    }

    /// `node0,node1,...`
    pub fn list(&self) -> String {
        (0..self.hosts.len()).map(alias).collect::<Vec<_>>().join(",")
    }

    /// Root's home on every host. It is removed with the cluster.
    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// Makes `mpiexec` run on host 0, and start rank R on host R modulo the number of hosts, over ssh.
    pub fn launch(&self, job: Job) -> Job {
        job.launcher_under(self.hosts[0].enter()).options(["-hosts", &self.list(), "-map-by", "node"])
    }

    /// Places ranks as `launch` does, but without the network, which a test is then free to break.
    pub fn spread(&self, job: Job) -> Job {
        let ids: Vec<_> = self.hosts.iter().map(|host| host.keeper.id().to_string()).collect();
        let script = format!(
            "id=$(set -- {}; shift $((PMI_RANK % $#)); echo $1)
             exec nsenter -t $id -n -u -i -m --pid=/proc/$id/ns/pid_for_children env -C \"$PWD\" \"$@\"",
            ids.join(" ")
        );
        job.ranks_under(["sh", "-c", &script, "sh"])
    }
}

fn alias(index: usize) -> String {
    format!("node{index}")
}

/// Writes the files that every host mounts.
fn configure(folder: &Path, hosts: usize) {
    let (home, write) = (folder.join("home"), |name, text: &str| fs::write(folder.join(name), text).unwrap());
    fs::create_dir_all(home.join(".ssh")).unwrap();
    let key = home.join(".ssh/id_ed25519");
    run(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key)).succeeded();
    let (public, key) = (fs::read_to_string(key.with_extension("pub")).unwrap(), key.display());
    write("home/.ssh/authorized_keys", &public);
    write("home/.ssh/known_hosts", &format!("* {public}"));
    // The default key exchange takes ten times as long.
    let exchange = "KexAlgorithms curve25519-sha256";
    write("sshd_config", &format!("HostKey {key}\nStrictModes no\nMaxStartups 1000\n{exchange}\n"));

    let names: String =
        (0..hosts).map(|index| format!("{} {}\n", Cluster::address(0, index), alias(index))).collect();
    write("hosts", &format!("127.0.0.1 localhost\n{names}"));
    write("resolv.conf", "");
    let users = fs::read_to_string("/etc/passwd").unwrap();
    let others: String = users.split_inclusive('\n').filter(|user| !user.starts_with("root:")).collect();
    write("passwd", &format!("root:x:0:0:root:{}:/bin/bash\n{others}", home.display()));
    write("shadow", "root:*:::::::\n");
}

pub struct Host {
    /// The parent of the host's first process, which is in all of its namespaces but that of pids.
    keeper: Child,
    folder: PathBuf,
}

impl Host {
    fn boot(folder: &Path, name: &str) -> Host {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"]);
        unshare.args(["sh", "-c", include_str!("host.sh"), "host"]).arg(folder).arg(name);
        Host {
            keeper: unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
            folder: folder.into(),
        }
    }

    fn wait_until_ready(&mut self) {
        let mut line = String::new();
        BufReader::new(self.keeper.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let log = fs::read_to_string(self.folder.join("sshd.log")).unwrap_or_default();
        assert_eq!(line, "ready\n", "a test host needs root and Debian's openssh-server. {log}");
    }

    /// The file that stands for one of the host's namespaces, such as `net`.
    pub fn namespace(&self, kind: &str) -> String {
        format!("/proc/{}/ns/{kind}", self.keeper.id())
    }

    fn configure_network(&self, commands: &str) {
        let script = self.folder.join("network");
        fs::write(&script, commands).unwrap();
        let mut ip = Command::new("nsenter");
        run(ip.arg(format!("--net={}", self.namespace("net"))).args(["ip", "-batch"]).arg(script))
            .succeeded();
    }

    /// The words that run a command on this host, in the current directory.
    pub fn enter(&self) -> Vec<OsString> {
        let (id, pids) =
            (self.keeper.id().to_string(), format!("--pid={}", self.namespace("pid_for_children")));
        let words = ["nsenter", "-t", &id, "--net", "--uts", "--ipc", "--mount", &pids, "env", "-C"];
        words.map(OsString::from).into_iter().chain([std::env::current_dir().unwrap().into()]).collect()
    }

    /// Signals to the resulting process do not reach the program: send them from inside the host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let words = self.enter();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(program).env("HOME", self.folder.join("home"));
        command
    }

    /// Runs a shell script, which must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Run {
        run(self.command("sh").args(["-ec", script])).succeeded()
    }

    /// The host's live processes: their ids there, and their names.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let process = |entry: fs::DirEntry| {
            let status = fs::read_to_string(entry.path().join("stat")).ok()?;
            let (name, rest) = status.split_once('(')?.1.rsplit_once(") ")?;
            (!rest.starts_with('Z')).then_some((entry.file_name().to_str()?.parse().ok()?, name.into()))
        };
        fs::read_dir(self.file("/proc")).into_iter().flatten().flatten().filter_map(process).collect()
    }

    /// Where this process finds a file as the host sees it.
    pub fn file(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.keeper.id()).into()
    }

    /// Kills everything on the host. Unless its port on the switch is down, peers see their connections close.
    pub fn halt(&mut self) {
        // This closes the first process's input.
        let _ = self.keeper.wait();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.halt();
    }
}
