//! Grids of ranks, numbered with the last coordinate changing fastest.

use std::sync::Arc;

use super::{Comm, Group, Members, Topology};
use crate::{Class, Error, Result};

#[derive(Debug, Clone)]
pub struct Cartesian {
    dimensions: Vec<i32>,
    periodic: Vec<bool>,
}

impl Cartesian {
    pub fn new(dimensions: &[i32], periodic: &[bool]) -> Result<Self> {
        let refuse = |text: String| Err(Error::new(Class::Dims, text));
        if let Some(bad) = dimensions.iter().find(|&&length| length <= 0) {
            return refuse(format!("a grid cannot be {bad} ranks long"));
        }
        if dimensions.iter().try_fold(1i32, |size, &length| size.checked_mul(length)).is_none() {
            return refuse(format!("a grid of {dimensions:?} has more ranks than an int can count"));
        }
        if periodic.len() != dimensions.len() {
            return refuse(format!(
                "{} periods are given for {} dimensions",
                periodic.len(),
                dimensions.len()
            ));
        }
        Ok(Self { dimensions: dimensions.to_vec(), periodic: periodic.to_vec() })
    }

    pub fn dimensions(&self) -> &[i32] {
        &self.dimensions
    }

    pub fn periodic(&self) -> &[bool] {
        &self.periodic
    }

    pub fn size(&self) -> usize {
        self.dimensions.iter().product::<i32>() as usize
    }

    pub fn coordinates(&self, rank: i32) -> Result<Vec<i32>> {
        let rank = Group::run(0, self.size()).check(rank.into())?;
        Ok((0..self.dimensions.len()).map(|axis| self.coordinate(rank, axis) as i32).collect())
    }

    /// Coordinates wrap round along periodic axes.
    pub fn rank_at(&self, coordinates: &[i32]) -> Result<usize> {
        self.check_count(coordinates.len())?;
        coordinates.iter().enumerate().try_fold(0, |rank, (axis, &coordinate)| {
            let length = self.dimensions[axis];
            let outside = || {
                Error::new(
                    Class::Arg,
                    format!("coordinate {axis} is {coordinate}, outside 0 to {}", length - 1),
                )
            };
            Ok(rank * length as usize + self.wrap(axis, coordinate.into()).ok_or_else(outside)?)
        })
    }

    /// The ranks `distance` before and after `rank` along an axis; `None` is off the edge.
    pub fn shift(&self, rank: usize, axis: i32, distance: i32) -> Result<(Option<usize>, Option<usize>)> {
        let Some(axis) = usize::try_from(axis).ok().filter(|&axis| axis < self.dimensions.len()) else {
            return Err(Error::new(
                Class::Arg,
                format!("there is no axis {axis} among {}", self.dimensions.len()),
            ));
        };
        Ok((self.step(rank, axis, -i64::from(distance)), self.step(rank, axis, distance.into())))
    }

    /// The rank before and the rank after, along each axis in turn.
    pub(super) fn neighbours(&self, rank: usize) -> impl Iterator<Item = Option<usize>> {
        (0..self.dimensions.len())
            .flat_map(move |axis| [-1, 1].map(|distance| self.step(rank, axis, distance)))
    }

    fn step(&self, rank: usize, axis: usize, distance: i64) -> Option<usize> {
        let (from, stride) = (self.coordinate(rank, axis), self.stride(axis));
        Some(rank - from * stride + self.wrap(axis, from as i64 + distance)? * stride)
    }

    fn wrap(&self, axis: usize, coordinate: i64) -> Option<usize> {
        let wrapped = coordinate.rem_euclid(self.dimensions[axis].into());
        (wrapped == coordinate || self.periodic[axis]).then_some(wrapped as usize)
    }

    fn coordinate(&self, rank: usize, axis: usize) -> usize {
        rank / self.stride(axis) % self.dimensions[axis] as usize
    }

    fn stride(&self, axis: usize) -> usize {
        self.dimensions[axis + 1..].iter().product::<i32>() as usize
    }

    fn check_count(&self, count: usize) -> Result<()> {
        if count == self.dimensions.len() {
            return Ok(());
        }
        Err(Error::new(
            Class::Dims,
            format!("{count} values are given for {} dimensions", self.dimensions.len()),
        ))
    }
}

impl Comm {
    /// Ranks beyond the grid's size get no communicator.
    pub fn create_cartesian(&self, grid: Cartesian) -> Result<Option<Comm>> {
        self.arrange(grid.size(), Topology::Cartesian(grid))
    }

    pub fn cartesian(&self) -> Result<&Cartesian> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => Err(Error::new(Class::Topology, "the communicator has no Cartesian topology")),
        }
    }

    /// The grid through this rank along the axes that are kept.
    pub fn subgrid(&self, kept: &[bool]) -> Result<Comm> {
        let grid = self.cartesian()?;
        grid.check_count(kept.len())?;
        let axes = (0..kept.len()).filter(|&axis| kept[axis]);
        let origin = self.rank()
            - axes.clone().map(|axis| grid.coordinate(self.rank(), axis) * grid.stride(axis)).sum::<usize>();
        let ranks = axes.clone().fold(vec![origin], |ranks, axis| {
            let line =
                |rank| (0..grid.dimensions[axis] as usize).map(move |at| rank + at * grid.stride(axis));
            ranks.into_iter().flat_map(line).collect()
        });
        let group = Group::of(ranks.into_iter().map(|rank| self.group().world_rank(rank)).collect());
        let (dimensions, periodic) = axes.map(|axis| (grid.dimensions[axis], grid.periodic[axis])).unzip();
        let topology = Some(Arc::new(Topology::Cartesian(Cartesian { dimensions, periodic })));
        let members = self.members_among(group).expect("the grid passes through this rank");
        Ok(self.child(self.agree_on_id()?, Members { topology, ..members }))
    }
}

/// Fills the zeros in `dimensions`, in falling order and as evenly as can be, so that the grid has `ranks`
/// ranks (`MPI_Dims_create`).
pub fn balance_dimensions(ranks: i32, dimensions: &mut [i32]) -> Result<()> {
    if ranks <= 0 {
        return Err(Error::new(Class::Arg, format!("a grid cannot have {ranks} ranks")));
    }
    let mut given = dimensions.iter().filter(|&&length| length != 0);
    let rest =
        given.try_fold(ranks, |rest, &length| (length > 0 && rest % length == 0).then(|| rest / length));
    let free = dimensions.iter().filter(|&&length| length == 0).count();
    let Some(rest) = rest.filter(|&rest| free > 0 || rest == 1) else {
        return Err(Error::new(
            Class::Dims,
            format!("no grid of {ranks} ranks has the dimensions {dimensions:?}"),
        ));
    };
    let small = (1..=rest.isqrt()).filter(|divisor| rest % divisor == 0);
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, rest / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    // An int has at most 30 prime factors, so any further dimensions are 1.
    let mut search = Search { divisors, count: free.min(31), chosen: Vec::new(), best: Vec::new() };
    search.extend(rest);
    let mut lengths = search.best.into_iter();
    dimensions
        .iter_mut()
        .filter(|length| **length == 0)
        .for_each(|length| *length = lengths.next().unwrap_or(1));
    Ok(())
}

/// Finds the falling list of factors whose ends are closest; among equals, as in MPICH, the one that ends highest.
struct Search {
    divisors: Vec<i32>,
    count: usize,
    chosen: Vec<i32>,
    best: Vec<i32>,
}

impl Search {
    fn extend(&mut self, rest: i32) {
        let spread = |factors: &[i32]| Some(factors.first()? - factors.last()?);
        let left = (self.count - self.chosen.len()) as u32;
        if left == 0 {
            let ends_higher = || self.chosen.iter().rev().gt(self.best.iter().rev());
            let is_better = |best| {
                spread(&self.chosen) < Some(best) || spread(&self.chosen) == Some(best) && ends_higher()
            };
            if spread(&self.best).is_none_or(is_better) {
                self.best.clone_from(&self.chosen);
            }
            return;
        }
        let (most, smallest_at_most) = (self.chosen.last().copied().unwrap_or(rest), root(rest, left));
        for index in 0..self.divisors.partition_point(|&factor| factor <= most.min(rest)) {
            let factor = self.divisors[index];
            let largest = self.chosen.first().copied().unwrap_or(factor);
            if spread(&self.best).is_some_and(|best| largest - smallest_at_most > best) {
                return;
            }
            if rest % factor == 0 && factor.checked_pow(left).is_none_or(|reach| reach >= rest) {
                self.chosen.push(factor);
                self.extend(rest / factor);
                self.chosen.pop();
            }
        }
    }
}

/// The whole part of the `degree`th root.
fn root(value: i32, degree: u32) -> i32 {
    let near = f64::from(value).powf(1.0 / f64::from(degree)).round() as i32;
    near - i32::from(near.checked_pow(degree).is_none_or(|power| power > value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn balanced<const N: usize>(ranks: i32, mut dimensions: [i32; N]) -> Result<[i32; N]> {
        balance_dimensions(ranks, &mut dimensions).map(|()| dimensions)
    }

    #[test]
    fn dimensions_are_as_close_as_any_can_be() {
        for ranks in 1..400 {
            let factors = |value: i32| (1..=value).filter(move |factor| value % factor == 0);
            let spreads = factors(ranks).flat_map(|a| {
                factors(ranks / a).map(move |b| a.max(b).max(ranks / a / b) - a.min(b).min(ranks / a / b))
            });
            let [a, b, c] = balanced(ranks, [0; 3]).unwrap();
            assert!(a >= b && b >= c);
            assert_eq!((a * b * c, Some(a - c)), (ranks, spreads.min()));
        }
        assert_eq!(balanced(6, [0, 3, 0]).unwrap(), [2, 3, 1]);
        assert_eq!(balanced(5040, [0; 3]).unwrap(), [21, 16, 15]);
        assert_eq!(balanced(i32::MAX, [0; 2]).unwrap(), [i32::MAX, 1]);
        assert_eq!(balanced(2_095_133_040, [0; 40]).unwrap()[..4], [19, 17, 13, 11]);
        assert_eq!(balanced(2_095_133_040, [0; 7]).unwrap().iter().product::<i32>(), 2_095_133_040);
        assert_eq!(balanced(1, []).unwrap(), [0; 0]);
    }

    #[test]
    fn impossible_dimensions_are_refused() {
        for dimensions in [[0, 3], [-1, 0], [7, 7], [1, 1]] {
            assert_eq!(balanced(7, dimensions).unwrap_err().class(), Class::Dims);
        }
        assert!(Cartesian::new(&[1 << 16, 1 << 16], &[false; 2]).is_err());
    }

    #[test]
    fn only_periodic_axes_wrap() {
        let grid = Cartesian::new(&[2, 3], &[false, true]).unwrap();
        assert_eq!(grid.coordinates(5).unwrap(), [1, 2]);
        assert_eq!(grid.rank_at(&[1, -4]).unwrap(), 5);
        assert!(grid.rank_at(&[2, 0]).is_err());
        assert_eq!(grid.neighbours(5).collect::<Vec<_>>(), [Some(2), None, Some(4), Some(3)]);
        assert_eq!(grid.shift(0, 1, i32::MIN).unwrap(), (Some(2), Some(1)));
    }
}
