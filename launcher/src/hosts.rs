//! The machine that the job runs on: its name, and the CPUs of it that the job may use.

use anyhow::{Context, Result};
use hwlocality::Topology;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TypeFilter};
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu};
use nix::unistd::Pid;

/// The kernel's numbers for some hardware threads.
pub type Cpus = Vec<usize>;

pub fn local_name() -> Result<String> {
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
    pub packages: Vec<Cpus>,
    pub numa_nodes: Vec<Cpus>,
    /// The CPU that the scheduler chose for the launcher, which is likely to be an idle one.
    pub current_cpu: usize,
}

impl Layout {
    pub fn discover(allowed: &Cpus) -> Result<Self> {
        let topology = without_plugins(load).context("hwloc cannot read this machine's layout")?;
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
            packages: groups(ObjectType::Package),
            numa_nodes: groups(ObjectType::NUMANode),
            current_cpu: sched_getcpu().unwrap_or(0),
        })
    }
}

/// Reads only what placement needs: the rest would take longer than starting a small job.
fn load() -> Result<Topology> {
    Ok(Topology::builder()
        // This component visits every CPU in turn, and so waits for each busy one.
        .without_component("x86")?
        .with_flags(BuildFlags::INCLUDE_DISALLOWED)?
        .with_common_type_filter(TypeFilter::KeepNone)?
        .with_type_filter(ObjectType::Core, TypeFilter::KeepAll)?
        .with_type_filter(ObjectType::Package, TypeFilter::KeepAll)?
        .build()?)
}

/// hwloc's plugins find devices, and load the libraries of graphics cards to do it.
fn without_plugins<T>(work: impl FnOnce() -> T) -> T {
    const PATH: &str = "HWLOC_PLUGINS_PATH";
    if std::env::var_os(PATH).is_some() {
        return work();
    }
    // SAFETY: the launcher has only one thread while it plans.
    unsafe { std::env::set_var(PATH, "") };
    let result = work();
    // SAFETY: as above.
    unsafe { std::env::remove_var(PATH) };
    result
}
