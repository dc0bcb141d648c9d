//! The machine that this process runs on: its name and addresses, and the CPUs of it that the job may use.

use std::net::IpAddr;

use anyhow::{Context, Result};
use borsh::{BorshDeserialize, BorshSerialize};
use hwlocality::Topology;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TypeFilter};
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

/// The kernel's numbers for some hardware threads.
pub type Cpus = Vec<usize>;

pub const MOST_CPUS: usize = CpuSet::count();

/// The parts of a machine, from small to large.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub enum Level {
    Thread,
    Core,
    /// The third level of cache.
    Cache,
    Numa,
    Package,
}

/// Writes CPUs as the kernel does: `0-3,8`.
pub fn ranges(cpus: &Cpus) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let mut cpus = cpus.clone();
    cpus.sort_unstable();
    cpus.chunk_by(|low, high| low + 1 == *high).map(range).collect::<Vec<_>>().join(",")
}

/// The addresses at which another host might reach this one.
pub fn addresses() -> Vec<IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let up = interfaces.filter(|interface| interface.flags.contains(nix::net::if_::InterfaceFlags::IFF_UP));
    let usable = |address: nix::sys::socket::SockaddrStorage| {
        let six = address
            .as_sockaddr_in6()
            .map(|six| six.ip())
            .filter(|six| !six.is_unicast_link_local() && !six.is_loopback());
        address.as_sockaddr_in().map(|four| four.ip().into()).or(six.map(IpAddr::from))
    };
    up.filter_map(|interface| usable(interface.address?)).collect()
}

/// How many processes the kernel has killed for lack of memory, on the machine or in a control group.
pub fn memory_kills() -> Option<u64> {
    std::fs::read_to_string("/proc/vmstat")
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// Raises the soft limit on open files as far as it is needed and allowed, and returns the hard one.
pub fn allow_descriptors(needed: u64) -> nix::Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(needed).min(hard), hard).map(|()| hard)
}

pub fn name() -> Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}

/// The CPU set that this process inherited, in ascending order.
pub fn allowed_cpus() -> Result<Cpus> {
    let set = sched_getaffinity(Pid::from_raw(0)).context("cannot read this process's CPU set")?;
    Ok((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
}

/// How the allowed CPUs are grouped. Neighbours in a list are neighbours in the machine.
pub struct Layout {
    pub cores: Vec<Cpus>,
    /// Empty unless asked for.
    pub caches: Vec<Cpus>,
    pub packages: Vec<Cpus>,
    pub numa_nodes: Vec<Cpus>,
    /// The CPU that the scheduler chose for the launcher, which is likely to be an idle one.
    pub current_cpu: usize,
}

impl Layout {
    /// A machine that lacks a level has one such part.
    pub fn groups(&self, level: Level) -> Vec<Cpus> {
        let groups = match level {
            Level::Thread => return self.cores.iter().flatten().map(|&cpu| vec![cpu]).collect(),
            Level::Core => &self.cores,
            Level::Cache => &self.caches,
            Level::Numa => &self.numa_nodes,
            Level::Package => &self.packages,
        };
        if groups.is_empty() { vec![self.cores.concat()] } else { groups.clone() }
    }

    pub fn discover(allowed: &Cpus, with_caches: bool) -> Result<Self> {
        let topology =
            without_plugins(|| load(with_caches)).context("hwloc cannot read this machine's layout")?;
        let groups = |kind| {
            let mut groups: Vec<Cpus> = topology
                .objects_with_type(kind)
                .filter_map(|object| object.cpuset())
                .map(|set| set.iter_set().map(usize::from).filter(|cpu| allowed.contains(cpu)).collect())
                .filter(|cpus: &Cpus| !cpus.is_empty())
                .collect();
            // Memory of two kinds makes two NUMA nodes over the same CPUs.
            groups.dedup();
            groups
        };
        Ok(Self {
            cores: groups(ObjectType::Core),
            caches: groups(ObjectType::L3Cache),
            packages: groups(ObjectType::Package),
            numa_nodes: groups(ObjectType::NUMANode),
            current_cpu: sched_getcpu().unwrap_or(0),
        })
    }
}

/// Reads only what placement needs: the rest would take longer than starting a small job.
fn load(with_caches: bool) -> Result<Topology> {
    Ok(Topology::builder()
        // This component visits every CPU in turn, and so waits for each busy one.
        .without_component("x86")?
        .with_flags(BuildFlags::INCLUDE_DISALLOWED)?
        .with_common_type_filter(TypeFilter::KeepNone)?
        .with_type_filter(ObjectType::Core, TypeFilter::KeepAll)?
        .with_type_filter(ObjectType::Package, TypeFilter::KeepAll)?
        .with_type_filter(
            ObjectType::L3Cache,
            if with_caches { TypeFilter::KeepAll } else { TypeFilter::KeepNone },
        )?
        .build()?)
}

/// hwloc's plugins find devices, and load the libraries of graphics cards to do it.
fn without_plugins<T>(work: impl FnOnce() -> T) -> T {
    const PATH: &str = "HWLOC_PLUGINS_PATH";
    if std::env::var_os(PATH).is_some() {
        return work();
    }
    // SAFETY: no other thread of the launcher uses the environment.
    unsafe { std::env::set_var(PATH, "") };
    let result = work();
    // SAFETY: as above.
    unsafe { std::env::remove_var(PATH) };
    result
}
