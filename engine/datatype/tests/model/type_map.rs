//! A type map spelled out entry by entry, straight from the standard's definitions.

use weft_datatype::{Basic, DarrayAxis, Datatype, Distribution, Family, Order, Recipe};

/// The entries, and the furthest end of a padded struct among them.
pub struct TypeMap(pub Vec<(Basic, isize)>, Option<isize>);

impl TypeMap {
    pub fn of(datatype: &Datatype) -> TypeMap {
        use Recipe::*;
        let recipe = datatype.recipe();
        let maps: Vec<TypeMap> = recipe.types().iter().map(TypeMap::of).collect();
        let unit = match recipe {
            Vector { .. } | Indexed { .. } | IndexedBlock { .. } => maps[0].extent(),
            _ => 1,
        };
        let blocks = |count: usize, block: &dyn Fn(usize) -> (usize, isize)| {
            let (mut entries, mut padded_end) = (Vec::new(), None);
            let extents: Vec<isize> = maps.iter().map(TypeMap::extent).collect();
            for index in 0..count {
                let ((length, displacement), which) = (block(index), index.min(maps.len() - 1));
                for element in 0..length as isize {
                    let at = displacement * unit + element * extents[which];
                    entries.extend(maps[which].shifted(at));
                    padded_end = padded_end.max(maps[which].1.map(|end| end + at));
                }
            }
            TypeMap(entries, padded_end)
        };
        match recipe {
            Named(basic) => TypeMap(
                match basic.family() {
                    Family::Pair { value, index } => vec![(value, 0), (index, value.size().max(4) as isize)],
                    _ => vec![(*basic, 0)],
                },
                None,
            )
            .padded(),
            Dup { .. } => blocks(1, &|_| (1, 0)),
            Contiguous { count, .. } => blocks(1, &|_| (*count, 0)),
            Vector { count, length, stride, .. } | Hvector { count, length, stride, .. } => {
                blocks(*count, &|index| (*length, index as isize * stride))
            }
            Indexed { lengths, displacements, .. } | Hindexed { lengths, displacements, .. } => {
                blocks(lengths.len(), &|index| (lengths[index], displacements[index]))
            }
            Struct { lengths, displacements, .. } => {
                blocks(lengths.len(), &|index| (lengths[index], displacements[index])).padded()
            }
            IndexedBlock { length, displacements, .. } | HindexedBlock { length, displacements, .. } => {
                blocks(displacements.len(), &|index| (*length, displacements[index]))
            }
            Resized { lower_bound, extent, .. } => blocks(1, &|_| (1, 0)).resized(*lower_bound, *extent),
            Subarray { axes, order, .. } => {
                let sizes = axes.iter().map(|axis| axis.size).collect();
                maps[0].array(sizes, *order, |axis, index| {
                    (axes[axis].start..axes[axis].start + axes[axis].subsize).contains(&index)
                })
            }
            Darray { rank, axes, order, .. } => {
                let sizes = axes.iter().map(|axis| axis.size).collect();
                maps[0].array(sizes, *order, |axis, index| {
                    let later: usize = axes[axis + 1..].iter().map(|axis| axis.processes).product();
                    owner(&axes[axis], index) == rank / later % axes[axis].processes
                })
            }
            F90Real { .. } | F90Complex { .. } | F90Integer { .. } => unreachable!("not generated"),
        }
    }

    fn shifted(&self, by: isize) -> impl Iterator<Item = (Basic, isize)> {
        self.0.iter().map(move |&(basic, displacement)| (basic, displacement + by))
    }

    fn resized(self, lower: isize, extent: isize) -> TypeMap {
        TypeMap(self.data().chain([(Basic::Lb, lower), (Basic::Ub, lower + extent)]).collect(), None)
    }

    /// Walks the whole array in storage order, and keeps what `holds` accepts along every axis.
    fn array(&self, sizes: Vec<usize>, order: Order, holds: impl Fn(usize, usize) -> bool) -> TypeMap {
        let (total, extent) = (sizes.iter().product::<usize>(), self.extent());
        let is_held = |element: &usize| {
            (0..sizes.len()).all(|axis| {
                let faster = if order == Order::C { &sizes[axis + 1..] } else { &sizes[..axis] };
                holds(axis, element / faster.iter().product::<usize>() % sizes[axis])
            })
        };
        let entries = (0..total).filter(is_held).flat_map(|element| self.shifted(element as isize * extent));
        TypeMap(entries.collect(), None).resized(0, total as isize * extent)
    }

    pub fn data(&self) -> impl Iterator<Item = (Basic, isize)> {
        self.0.iter().copied().filter(|entry| entry.0.size() > 0)
    }

    fn markers(&self, marker: Basic) -> impl Iterator<Item = isize> {
        self.0.iter().filter(move |entry| entry.0 == marker).map(|entry| entry.1)
    }

    pub fn lower_bound(&self) -> isize {
        self.markers(Basic::Lb).min().or(self.0.iter().map(|entry| entry.1).min()).unwrap_or(0)
    }

    pub fn extent(&self) -> isize {
        let lower = self.lower_bound();
        if let Some(upper) = self.markers(Basic::Ub).max() {
            return upper - lower;
        }
        let end = self.0.iter().map(|(basic, at)| at + basic.size() as isize).max().unwrap_or(0);
        end.max(self.1.unwrap_or(end)) - lower
    }

    fn padded(self) -> TypeMap {
        let alignment = self.data().map(|entry| entry.0.alignment()).max().unwrap_or(1);
        let is_open = !self.0.is_empty() && self.markers(Basic::Ub).next().is_none();
        let end = is_open
            .then(|| self.lower_bound() + (self.extent() as usize).next_multiple_of(alignment) as isize);
        TypeMap(self.0, end)
    }

    /// The displacement of each byte of `count` elements, in packing order.
    pub fn bytes(&self, count: usize) -> Vec<isize> {
        let extent = self.extent();
        let entries = (0..count as isize).flat_map(|element| self.shifted(element * extent));
        entries.flat_map(|(basic, at)| at..at + basic.size() as isize).collect()
    }
}

fn owner(axis: &DarrayAxis, index: usize) -> usize {
    match axis.distribution {
        Distribution::None => 0,
        Distribution::Block => index / axis.argument.unwrap_or(axis.size.div_ceil(axis.processes)),
        Distribution::Cyclic => index / axis.argument.unwrap_or(1) % axis.processes,
    }
}
