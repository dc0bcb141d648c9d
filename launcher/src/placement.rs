//! Which CPUs each rank runs on.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::hosts::{Cpus, Layout};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Binding {
    /// Cores if enough are free, else hardware threads if enough are free, else none.
    #[default]
    Auto,
    None,
    HardwareThread,
    Core,
    Numa,
    Package,
}

/// Keeps other jobs off a CPU. The kernel frees the name however this job ends.
pub struct Claim {
    _socket: UnixDatagram,
}

impl Claim {
    /// Fails if another job has the CPU.
    pub fn take(cpu: usize) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("weft/cpu/{cpu}")).ok()?;
        Some(Self { _socket: UnixDatagram::bind_addr(&name).ok()? })
    }
}

pub struct Placement<C = Claim> {
    /// For each rank; empty if the ranks keep the inherited CPU set.
    pub cpus: Vec<Cpus>,
    _claims: Vec<C>,
}

impl<C> Placement<C> {
    pub fn unbound() -> Self {
        Self { cpus: Vec::new(), _claims: Vec::new() }
    }

    /// `widths` says how many threads each rank runs.
    pub fn new(
        binding: Binding,
        layout: &Layout,
        widths: &[usize],
        claim: impl Fn(usize) -> Option<C>,
    ) -> Self {
        let threads: Vec<Cpus> = layout.cores.iter().flatten().map(|&cpu| vec![cpu]).collect();
        let on_free = |units: &[Cpus]| Self::on_free(units, widths, &claim);
        let on_any = |units: &[Cpus]| {
            on_free(units).unwrap_or_else(|| Self::unclaimed(deal(units.iter().cycle(), widths, units.len())))
        };
        let spread = |groups: &[Cpus]| {
            let ranks = widths.len();
            Self::unclaimed(
                (0..ranks).filter_map(|rank| groups.get(rank * groups.len() / ranks)).cloned().collect(),
            )
        };
        match binding {
            Binding::Auto => [&layout.cores, &threads]
                .into_iter()
                .find_map(|units| on_free(&starting_near(layout.current_cpu, units, widths.iter().sum())))
                .unwrap_or_else(Self::unbound),
            Binding::None => Self::unbound(),
            Binding::HardwareThread => on_any(&threads),
            Binding::Core => on_any(&layout.cores),
            Binding::Numa => spread(&layout.numa_nodes),
            Binding::Package => spread(&layout.packages),
        }
    }

    fn unclaimed(cpus: Vec<Cpus>) -> Self {
        Self { cpus: cpus.into_iter().filter(|cpus| !cpus.is_empty()).collect(), _claims: Vec::new() }
    }

    fn on_free(units: &[Cpus], widths: &[usize], claim: impl Fn(usize) -> Option<C>) -> Option<Self> {
        let wanted = widths.iter().sum();
        if wanted > units.len() {
            return None;
        }
        let (free, claims): (Vec<&Cpus>, Vec<Vec<C>>) = units
            .iter()
            .filter_map(|unit| Some((unit, unit.iter().map(|&cpu| claim(cpu)).collect::<Option<_>>()?)))
            .take(wanted)
            .unzip();
        (free.len() == wanted).then(|| Self {
            cpus: deal(free.into_iter(), widths, wanted),
            _claims: claims.into_iter().flatten().collect(),
        })
    }
}

/// Starts the units at an aligned block around `cpu`, if one fits. Jobs in other containers cannot see our
/// claims, and would all crowd onto the first cores.
fn starting_near(cpu: usize, units: &[Cpus], wanted: usize) -> Vec<Cpus> {
    let index = units.iter().position(|unit| unit.contains(&cpu)).unwrap_or(0);
    let start = index - index % wanted.next_power_of_two();
    let mut units = units.to_vec();
    if start + wanted <= units.len() {
        units.rotate_left(start);
    }
    units
}

/// Gives each rank the next few units, but no more than `most`.
fn deal<'a>(mut units: impl Iterator<Item = &'a Cpus>, widths: &[usize], most: usize) -> Vec<Cpus> {
    widths.iter().map(|&width| units.by_ref().take(width.min(most)).flatten().copied().collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Places ranks on two packages of two cores, where CPUs n and n + 4 share a core.
    fn place(binding: Binding, widths: &[usize], taken: &[usize]) -> Vec<Cpus> {
        let packages = vec![vec![0, 1, 4, 5], vec![2, 3, 6, 7]];
        let cores = (0..4).map(|core| vec![core, core + 4]).collect();
        let layout = Layout { cores, numa_nodes: packages.clone(), packages, current_cpu: 0 };
        Placement::new(binding, &layout, widths, |cpu| (!taken.contains(&cpu)).then_some(())).cpus
    }

    #[test]
    fn ranks_get_whole_cores_with_room_for_their_threads() {
        assert_eq!(place(Binding::Auto, &[1, 1], &[]), [[0, 4], [1, 5]]);
        assert_eq!(place(Binding::Auto, &[3, 1], &[]), [vec![0, 4, 1, 5, 2, 6], vec![3, 7]]);
    }

    #[test]
    fn cores_of_other_jobs_are_passed_over() {
        assert_eq!(place(Binding::Auto, &[1, 1], &[0, 6]), [[1, 5], [3, 7]]);
    }

    #[test]
    fn a_small_job_starts_near_the_launcher() {
        let cores: Vec<Cpus> = (0..10).map(|cpu| vec![cpu]).collect();
        let first = |cpu, wanted| starting_near(cpu, &cores, wanted)[0][0];
        assert_eq!([first(7, 1), first(7, 2), first(7, 3), first(9, 3), first(9, 10)], [7, 6, 4, 0, 0]);
    }

    #[test]
    fn hardware_threads_serve_when_cores_run_out() {
        assert_eq!(place(Binding::Auto, &[1; 5], &[]), [[0], [4], [1], [5], [2]]);
    }

    #[test]
    fn crowded_ranks_are_bound_only_on_request() {
        assert!(place(Binding::Auto, &[1; 9], &[]).is_empty());
        assert!(place(Binding::Auto, &[1; 8], &[7]).is_empty());
        assert_eq!(place(Binding::Core, &[1; 5], &[])[3..], [[3, 7], [0, 4]]);
        assert_eq!(place(Binding::Core, &[1000], &[])[0].len(), 8);
    }

    #[test]
    fn ranks_spread_over_packages_in_blocks() {
        let firsts: Vec<_> = place(Binding::Package, &[1; 4], &[]).iter().map(|cpus| cpus[0]).collect();
        assert_eq!(firsts, [0, 0, 2, 2]);
    }
}
