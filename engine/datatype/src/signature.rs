//! The type signature: which predefined types a datatype holds, in order, wherever they lie.

use crate::{Basic, Datatype, Family, Recipe, Result};

/// Totals for one element. None can overflow, because none exceeds the size.
pub(crate) struct Signature {
    uniform: Option<Basic>,
    elements: usize,
    external32_size: usize,
}

impl Signature {
    pub const fn of(basic: Basic) -> Signature {
        let elements = match basic.family() {
            Family::Marker => 0,
            Family::Pair { .. } => 2,
            _ => 1,
        };
        let uniform = if elements == 0 { None } else { Some(basic) };
        Signature { uniform, elements, external32_size: basic.external32_size() }
    }

    pub fn derived(recipe: &Recipe, size: usize) -> Result<Signature> {
        if let Some(basic) = recipe.kind()? {
            return Ok(Signature::of(basic));
        }
        // An empty type keeps its element type, so that reducing none of it is allowed.
        let first = parts(recipe, size).next().map(|part| part.1).or(recipe.types().first());
        let mut total =
            Signature { uniform: first.and_then(Datatype::uniform), elements: 0, external32_size: 0 };
        for (count, part) in parts(recipe, size) {
            total.uniform = total.uniform.filter(|&basic| part.uniform() == Some(basic));
            total.elements += count * part.signature().elements;
            total.external32_size += count * part.external32_size();
        }
        Ok(total)
    }
}

/// The types that hold the data of a derived type, in order, and how many there are of each.
fn parts(recipe: &Recipe, size: usize) -> impl Iterator<Item = (usize, &Datatype)> {
    let with_data = recipe.types().iter().enumerate().filter(|(_, part)| part.size() > 0);
    let counted = with_data.map(move |(index, part)| match recipe {
        Recipe::Struct { lengths, .. } => (lengths[index], part),
        _ => (size / part.size(), part),
    });
    counted.filter(|(count, _)| *count > 0)
}

impl Datatype {
    /// The one predefined type that this is made of. A pair counts as one type.
    #[inline]
    pub fn uniform(&self) -> Option<Basic> {
        self.signature().uniform
    }

    /// The types that hold a derived type's data, in order, and how many there are of each.
    pub fn parts(&self) -> impl Iterator<Item = (usize, &Datatype)> {
        parts(self.recipe(), self.size())
    }

    /// Bytes that one element takes in external32.
    pub fn external32_size(&self) -> usize {
        self.signature().external32_size
    }

    /// `MPI_Get_elements`: the basic elements in `bytes` of packed data, unless it ends inside one.
    pub fn elements(&self, bytes: usize) -> Option<usize> {
        self.convert_prefix(bytes, Datatype::size, |part| part.signature().elements)
    }

    /// The packed bytes that the first `elements` basic elements take, for `MPI_Status_set_elements`.
    pub fn bytes_of_elements(&self, elements: usize) -> Option<usize> {
        self.convert_prefix(elements, |part| part.signature().elements, Datatype::size)
    }

    /// Measures with `to` the start of the signature that measures `amount` with `from`.
    fn convert_prefix(
        &self,
        mut amount: usize,
        from: fn(&Datatype) -> usize,
        to: fn(&Datatype) -> usize,
    ) -> Option<usize> {
        let (mut datatype, mut total) = (self, 0usize);
        while amount > 0 {
            total = total.checked_add(amount.checked_div(from(datatype))?.checked_mul(to(datatype))?)?;
            amount %= from(datatype);
            if amount == 0 {
                break;
            }
            datatype = match datatype.uniform() {
                Some(basic) if datatype.named().is_none() => Datatype::basic(basic),
                Some(basic) => {
                    let Family::Pair { value, .. } = basic.family() else { return None };
                    let value = Datatype::basic(value);
                    return total.checked_add(to(value)).filter(|_| amount == from(value));
                }
                None => parts(datatype.recipe(), datatype.size()).find_map(|(count, part)| {
                    if amount < count * from(part) {
                        return Some(part);
                    }
                    amount -= count * from(part);
                    total = total.saturating_add(count * to(part));
                    None
                })?,
            };
        }
        Some(total)
    }

    /// Calls `visit` for each stretch of one predefined type in `count` elements, with pairs split in two.
    pub(crate) fn for_each_stretch(
        &self,
        count: usize,
        visit: &mut impl FnMut(Basic, usize) -> Result<()>,
    ) -> Result<()> {
        if self.size() == 0 {
            return Ok(());
        }
        let Some(basic) = self.uniform() else {
            for _ in 0..count {
                for (count, part) in parts(self.recipe(), self.size()) {
                    part.for_each_stretch(count, visit)?;
                }
            }
            return Ok(());
        };
        let count = count * (self.size() / basic.size());
        match basic.family() {
            Family::Pair { value, index } => {
                (0..count).try_for_each(|_| visit(value, 1).and(visit(index, 1)))
            }
            _ => visit(basic, count),
        }
    }
}
