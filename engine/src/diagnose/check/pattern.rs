//! Type signatures, in a form that can be sent to another rank and compared.

use borsh::{BorshDeserialize, BorshSerialize};
use weft_datatype::{Basic, Datatype, Family};

/// The signature of one element, which repeats without end.
#[derive(Debug, Clone, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub(super) struct Pattern {
    size: usize,
    items: Vec<Item>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
enum Item {
    /// An index into [`Basic::ALL`], and a number of bytes.
    Run(u8, usize),
    Repeat(usize, Vec<Item>),
}

/// Where two signatures part.
#[derive(Debug, PartialEq)]
pub(super) struct Difference {
    pub offset: usize,
    pub types: [Basic; 2],
    /// Whether the two differ only in name, as `MPI_INT` and `MPI_INTEGER` do.
    pub is_harmless: bool,
}

impl Pattern {
    pub fn of(datatype: &Datatype) -> Self {
        let mut items = Vec::new();
        append(&mut items, datatype, 1);
        match items[..] {
            [] => Self::of(Datatype::basic(Basic::Byte)),
            [Item::Run(basic, _)] => {
                let size = Basic::ALL[usize::from(basic)].size();
                Self { size, items: vec![Item::Run(basic, size)] }
            }
            _ => Self { size: datatype.size(), items },
        }
    }

    /// Two patterns that agree for this many bytes agree for ever (the theorem of Fine and Wilf).
    pub fn decisive_length(&self, other: &Self) -> usize {
        self.size.saturating_add(other.size)
    }

    /// The first difference within `len` bytes, or else the first harmless one. `MPI_PACKED` matches anything.
    pub fn compare(&self, other: &Self, len: usize) -> Option<Difference> {
        let (mut sides, end) = ([self, other].map(Pattern::runs), len.min(self.decisive_length(other)));
        let (mut runs, mut offset, mut harmless) = ([(Basic::Byte, 0); 2], 0, None);
        while offset < end {
            for (run, side) in runs.iter_mut().zip(&mut sides).filter(|(run, _)| run.1 == 0) {
                *run = side.next()?;
            }
            let types = runs.map(|(basic, _)| basic);
            if types[0] != types[1] && !types.contains(&Basic::Packed) {
                let is_harmless = storage(types[0]) == storage(types[1]);
                if !is_harmless {
                    return Some(Difference { offset, types, is_harmless });
                }
                harmless.get_or_insert(Difference { offset, types, is_harmless });
            }
            let step = runs[0].1.min(runs[1].1);
            runs.iter_mut().for_each(|run| run.1 -= step);
            offset = offset.saturating_add(step);
        }
        harmless
    }

    /// Each stretch of one type, with its bytes.
    fn runs(&self) -> Box<dyn Iterator<Item = (Basic, usize)> + '_> {
        match self.items[..] {
            [Item::Run(basic, _)] => Box::new(std::iter::once((Basic::ALL[usize::from(basic)], usize::MAX))),
            _ => runs(usize::MAX, &self.items),
        }
    }

    /// Such as "3 MPI_INT".
    pub fn describe(&self, bytes: usize) -> String {
        match self.items[..] {
            [Item::Run(basic, size)] => format!("{} {}", bytes / size, Basic::ALL[usize::from(basic)].name()),
            _ => format!("{bytes} bytes of mixed types"),
        }
    }
}

fn storage(basic: Basic) -> (weft_datatype::Scalar, Family) {
    (basic.scalar(), basic.family())
}

fn runs(times: usize, items: &[Item]) -> Box<dyn Iterator<Item = (Basic, usize)> + '_> {
    Box::new((0..times).flat_map(move |_| items).flat_map(|item| match item {
        &Item::Run(basic, bytes) => Box::new(std::iter::once((Basic::ALL[usize::from(basic)], bytes))),
        Item::Repeat(times, items) => runs(*times, items),
    }))
}

fn append(items: &mut Vec<Item>, datatype: &Datatype, count: usize) {
    let (bytes, mut inner) = (count * datatype.size(), Vec::new());
    let times = match datatype.uniform().map(|basic| (basic, basic.family())) {
        _ if bytes == 0 => return,
        Some((pair, Family::Pair { value, index })) => {
            [value, index].into_iter().for_each(|part| append(&mut inner, Datatype::basic(part), 1));
            bytes / pair.size()
        }
        Some((basic, _)) => return append_run(items, basic as u8, bytes),
        None => {
            datatype.parts().for_each(|(count, part)| append(&mut inner, part, count));
            count
        }
    };
    match inner[..] {
        [Item::Run(basic, _)] => append_run(items, basic, bytes),
        _ if times == 1 => items.append(&mut inner),
        _ => items.push(Item::Repeat(times, inner)),
    }
}

fn append_run(items: &mut Vec<Item>, basic: u8, bytes: usize) {
    match items.last_mut() {
        Some(Item::Run(last, len)) if *last == basic => *len += bytes,
        _ => items.push(Item::Run(basic, bytes)),
    }
}

#[cfg(test)]
mod tests {
    use weft_datatype::Recipe;

    use super::*;

    /// A type, and the predefined type at each byte of one element.
    fn random_type(random: &mut fastrand::Rng, depth: u32) -> (Datatype, Vec<Basic>) {
        if depth == 0 {
            let basic = random
                .choice([Basic::Int, Basic::Int, Basic::Float, Basic::TwoInt, Basic::FloatInt])
                .unwrap();
            let parts = match basic.family() {
                Family::Pair { value, index } => vec![value, index],
                _ => vec![basic],
            };
            return (Datatype::basic(basic).clone(), parts.iter().flat_map(|&part| [part; 4]).collect());
        }
        let (mut lengths, mut types, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
        for field in 0..random.usize(1..3) {
            let (length, (part, its_bytes)) = (random.usize(1 - field..4), random_type(random, depth - 1));
            lengths.push(length);
            types.push(part);
            bytes.extend(its_bytes.repeat(length));
        }
        (
            Datatype::new(Recipe::Struct { displacements: vec![0; types.len()], lengths, types }).unwrap(),
            bytes,
        )
    }

    #[test]
    fn the_first_difference_is_that_of_the_bytes() {
        let (mut random, mut agreements) = (fastrand::Rng::with_seed(7), 0);
        for round in 0..3000 {
            let [(one, ours), (other, theirs)] =
                [round % 4, round / 4 % 4].map(|it| random_type(&mut random, it));
            let len = 4 * random.usize(0..ours.len() + theirs.len());
            let expected = ours.iter().cycle().zip(theirs.iter().cycle()).take(len).position(|(a, b)| a != b);
            let found = Pattern::of(&one).compare(&Pattern::of(&other), len);
            assert_eq!(found.map(|it| it.offset), expected, "{one:?} and {other:?} for {len} bytes");
            agreements += usize::from(expected.is_none());
        }
        assert!((300..2700).contains(&agreements));
    }
}
