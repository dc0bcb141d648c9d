//! The memory that a rank has opened in a window.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Class, Error, Result};

pub enum Memory {
    Fixed {
        base: *mut u8,
        len: usize,
    },
    /// Lengths, by address.
    Attached(BTreeMap<usize, usize>),
}

// SAFETY: the window's maker keeps the memory valid for every thread.
unsafe impl Send for Memory {}

impl Memory {
    /// The address that `offset` stands for, if the bytes at `span` from there are open.
    #[inline(always)]
    pub fn find(&self, offset: isize, span: Range<isize>) -> Option<*mut u8> {
        let start = usize::try_from(offset.checked_add(span.start)?).ok()?;
        let end = start.checked_add(span.len())?;
        match self {
            Self::Fixed { base, len } => (end <= *len).then(|| base.wrapping_offset(offset)),
            // Scattered data may lie in several regions, so only its two ends can be checked.
            Self::Attached(regions) => {
                let end_of = |byte| regions.range(..=byte).next_back().map_or(0, |(start, len)| start + len);
                let first_end = end_of(start);
                let open = first_end >= end || first_end > start && end_of(end.saturating_sub(1)) >= end;
                open.then(|| std::ptr::with_exposed_provenance_mut(offset as usize))
            }
        }
    }

    pub fn attach(&mut self, start: usize, len: usize) -> Result<()> {
        let regions = self.regions()?;
        let before = regions.range(..start.saturating_add(len.max(1))).next_back();
        if let Some((&other, &other_len)) = before.filter(|&(other, len)| other + len.max(&1) > start) {
            let text =
                format!("{len} bytes at {start:#x} overlap the {other_len} that are attached at {other:#x}");
            return Err(Error::new(Class::RmaAttach, text));
        }
        regions.insert(start, len);
        Ok(())
    }

    pub fn detach(&mut self, start: usize) -> Result<()> {
        let unknown =
            || Error::new(Class::Base, format!("base is {start:#x}, but no memory is attached there"));
        self.regions()?.remove(&start).map(drop).ok_or_else(unknown)
    }

    fn regions(&mut self) -> Result<&mut BTreeMap<usize, usize>> {
        match self {
            Self::Attached(regions) => Ok(regions),
            Self::Fixed { .. } => Err(Error::new(Class::RmaFlavor, "the window is not dynamic")),
        }
    }
}
