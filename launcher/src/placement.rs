//! Which CPUs each rank runs on.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use borsh::{BorshDeserialize, BorshSerialize};

use crate::machine::{Cpus, Layout, Level};

#[derive(Debug, Clone, PartialEq, Eq, Default, BorshSerialize, BorshDeserialize)]
pub enum Binding {
    /// Cores if enough are free, else hardware threads if enough are free, else none.
    #[default]
    Auto,
    None,
    To(Level),
    /// The CPUs of a host's first rank, of its second, and so on round.
    Given(Vec<Cpus>),
}

/// What the command line says of CPUs.
#[derive(Debug, Clone, PartialEq, Eq, Default, BorshSerialize, BorshDeserialize)]
pub struct Pinning {
    pub binding: Binding,
    /// Ranks go to these parts of a machine in turn, so many at a time.
    pub spread: Option<(Level, u32)>,
    /// How many cores, or other units of binding, each rank gets.
    pub width: Option<u32>,
    /// The only CPUs to use.
    pub within: Option<Cpus>,
}

impl Pinning {
    pub fn needs_caches(&self) -> bool {
        self.binding == Binding::To(Level::Cache) || matches!(self.spread, Some((Level::Cache, _)))
    }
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
        pinning: &Pinning,
        layout: &Layout,
        widths: &[usize],
        claim: impl Fn(usize) -> Option<C>,
    ) -> Self {
        let (ranks, wanted) = (widths.len(), widths.iter().sum());
        let units = |level| match pinning.spread {
            Some((parts, ranks)) => {
                in_turn(layout.groups(level), &layout.groups(parts), ranks as usize * widths[0])
            }
            None if pinning.binding == Binding::Auto => {
                starting_near(layout.current_cpu, &layout.groups(level), wanted)
            }
            None => layout.groups(level),
        };
        let on_free = |level| Self::on_free(&units(level), widths, &claim);
        match pinning.binding {
            Binding::Auto => {
                on_free(Level::Core).or_else(|| on_free(Level::Thread)).unwrap_or_else(Self::unbound)
            }
            Binding::None => Self::unbound(),
            Binding::Given(ref cpus) => Self::unclaimed(cpus.iter().cycle().take(ranks).cloned().collect()),
            Binding::To(level @ (Level::Thread | Level::Core)) => on_free(level).unwrap_or_else(|| {
                let units = units(level);
                Self::unclaimed(deal(units.iter().cycle(), widths, units.len()))
            }),
            Binding::To(level) => {
                let parts = layout.groups(level);
                let part = |rank: usize| match pinning.spread {
                    Some((_, together)) => rank / together as usize % parts.len(),
                    None => rank * parts.len() / ranks,
                };
                Self::unclaimed((0..ranks).map(|rank| parts[part(rank)].clone()).collect())
            }
        }
    }

    pub fn unclaimed(cpus: Vec<Cpus>) -> Self {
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

/// Orders units so that they come from each of the parts in turn, `together` at a time.
fn in_turn(mut units: Vec<Cpus>, parts: &[Cpus], together: usize) -> Vec<Cpus> {
    let mut taken = vec![0; parts.len()];
    let mut turns = std::collections::HashMap::new();
    for unit in &units {
        let part = parts.iter().position(|part| part.contains(&unit[0])).unwrap_or(0);
        turns.insert(unit[0], (taken[part] / together, part));
        taken[part] += 1;
    }
    units.sort_by_key(|unit| turns[&unit[0]]);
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
        pin(&Pinning { binding, ..Pinning::default() }, widths, taken)
    }

    fn pin(pinning: &Pinning, widths: &[usize], taken: &[usize]) -> Vec<Cpus> {
        let packages = vec![vec![0, 1, 4, 5], vec![2, 3, 6, 7]];
        let cores = (0..4).map(|core| vec![core, core + 4]).collect();
        let layout =
            Layout { cores, caches: Vec::new(), numa_nodes: packages.clone(), packages, current_cpu: 0 };
        Placement::new(pinning, &layout, widths, |cpu| (!taken.contains(&cpu)).then_some(())).cpus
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
        assert_eq!(place(Binding::To(Level::Core), &[1; 5], &[])[3..], [[3, 7], [0, 4]]);
        assert_eq!(place(Binding::To(Level::Core), &[1000], &[])[0].len(), 8);
    }

    #[test]
    fn ranks_can_go_to_packages_in_turn() {
        let firsts = |binding, together, ranks| {
            let pinning = Pinning { binding, spread: Some((Level::Package, together)), ..Pinning::default() };
            pin(&pinning, &vec![1; ranks], &[]).iter().map(|cpus| cpus[0]).collect::<Vec<_>>()
        };
        assert_eq!(firsts(Binding::Auto, 1, 4), [0, 2, 1, 3]);
        assert_eq!(firsts(Binding::To(Level::Thread), 2, 4), [0, 4, 2, 6]);
        assert_eq!(firsts(Binding::To(Level::Package), 1, 3), [0, 2, 0]);
    }

    #[test]
    fn ranks_spread_over_packages_in_blocks() {
        let firsts: Vec<_> =
            place(Binding::To(Level::Package), &[1; 4], &[]).iter().map(|cpus| cpus[0]).collect();
        assert_eq!(firsts, [0, 0, 2, 2]);
    }
}
