//! Which bytes of a file a rank sees. In order, they are the view's *stream*.

use std::ops::Range;

use weft_datatype::{Basic, Datatype, Stripe};

use super::Representation;
use super::disk::LIMIT;
use crate::{Buffer, Class, Error, Result};

pub struct View {
    pub displacement: u64,
    pub etype: Datatype,
    pub filetype: Datatype,
    pub representation: Representation,
    /// The bytes of one etype in the file.
    pub(super) unit: usize,
    /// The filetype as it lies in the file, where it repeats without end.
    tile: Datatype,
    ascending: bool,
}

impl View {
    pub(super) fn whole_file() -> Self {
        let byte = Datatype::basic(Basic::Byte);
        Self::new(0, byte, byte, Representation::native()).expect("bytes make a view")
    }

    pub(super) fn new(
        displacement: u64,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Representation,
    ) -> Result<Self> {
        let (unit, tile) = (representation.stored(etype)?.size(), representation.stored(filetype)?);
        let problem = if !etype.is_committed() || !filetype.is_committed() {
            "the etype and the filetype must be committed".into()
        } else if unit == 0 {
            "the etype holds no data".into()
        } else if !tile.size().is_multiple_of(unit) {
            format!("the filetype's {} bytes are not a whole number of etypes of {unit}", tile.size())
        } else if tile.size() > 0 && tile.true_lower_bound() < 0 {
            let text =
                format!("the filetype has data at the negative displacement {}", tile.true_lower_bound());
            return Err(Error::new(Class::Io, text));
        } else if tile.size() > 0 && tile.true_lower_bound() < tile.run_at(0).0 {
            return Err(Error::new(Class::Io, "the filetype has data below its first displacement"));
        } else if displacement >= LIMIT {
            return Err(too_far());
        } else {
            tile.commit();
            let (etype, filetype, ascending) = (etype.clone(), filetype.clone(), tile.is_ascending());
            return Ok(Self { displacement, etype, filetype, representation, unit, tile, ascending });
        };
        Err(Error::new(Class::Type, problem))
    }

    /// Refuses a view that only a file opened for reading alone may have.
    pub(super) fn for_writing(self) -> Result<Self> {
        let text = "the filetype's parts go back or overlap, and the file is open for writing";
        if self.ascending { Ok(self) } else { Err(Error::new(Class::Io, text)) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tile.size() == 0
    }

    /// `usize::MAX` for a view with no gaps.
    pub(super) fn mean_run(&self) -> usize {
        if self.tile.contiguous(2).is_some() { usize::MAX } else { self.tile.mean_run().max(1) }
    }

    /// Where an offset in etypes is in the stream.
    pub(super) fn stream_offset(&self, etypes: u64) -> Result<usize> {
        (etypes as usize).checked_mul(self.unit).filter(|&bytes| (bytes as u64) < LIMIT).ok_or_else(too_far)
    }

    /// Checks that a part of the stream, which is not empty, has a place in a file. The methods below rely on it.
    /// Returns the bytes of the file between which it lies.
    pub(super) fn span(&self, stream: &Range<usize>) -> Result<Range<u64>> {
        let tiles = self.tile.span(stream.end.div_ceil(self.tile.size())).map_err(|_| too_far())?;
        let place = |offset| self.displacement.checked_add_signed(offset as i64).ok_or_else(too_far);
        let tiles = place(tiles.start)?..place(tiles.end)?;
        let span = match self.ascends(stream) {
            true => self.run_at(stream.start).0..self.run_at(stream.end - 1).0 + 1,
            false => tiles,
        };
        if span.end <= LIMIT && stream.end as u64 <= LIMIT { Ok(span) } else { Err(too_far()) }
    }

    /// Whether each of these bytes of the stream lies above the one before. A view may repeat bytes for reading.
    pub(super) fn ascends(&self, stream: &Range<usize>) -> bool {
        let one_tile = || stream.start / self.tile.size() == (stream.end - 1) / self.tile.size();
        self.ascending && (self.tile.extent() >= self.tile.true_extent() || one_tile())
    }

    /// Where a byte of the stream is in the file, and how many follow without a gap.
    pub(super) fn run_at(&self, byte: usize) -> (u64, usize) {
        let (offset, len) = self.tile.run_at(byte);
        (self.displacement.wrapping_add_signed(offset as i64), len)
    }

    /// The end of the part of an ascending `stream` that lies below `offset` in the file.
    pub(super) fn below(&self, offset: u64, stream: &Range<usize>) -> usize {
        let (mut low, mut high) = (stream.start, stream.end);
        if low < high && self.run_at(high - 1).0 < offset {
            return high;
        }
        while low < high {
            let middle = low + (high - low) / 2;
            match self.run_at(middle).0 < offset {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }

    /// The first etype that starts at or after the end of a file of `size` bytes.
    pub(super) fn end(&self, size: u64) -> u64 {
        let tiles = size.saturating_sub(self.displacement) as usize / self.tile.extent().max(1) as usize + 1;
        self.below(size, &(0..tiles.saturating_mul(self.tile.size()))).div_ceil(self.unit) as u64
    }

    /// About how many runs `len` bytes of the stream make.
    pub(super) fn runs(&self, len: usize) -> usize {
        len.div_ceil(self.mean_run())
    }

    /// The offsets that `visit` gets count from byte `origin` of the file.
    pub(super) fn for_each_stripe(&self, stream: Range<usize>, origin: u64, mut visit: impl FnMut(Stripe)) {
        let shift = self.displacement.wrapping_sub(origin) as isize;
        self.tile
            .for_each_stripe(stream, &mut |stripe| visit(Stripe { offset: stripe.offset + shift, ..stripe }));
    }

    /// Has `copy` work on an ascending part of the stream, inside an `image` of the file from its first byte to
    /// its last.
    pub(super) fn within(
        &self,
        image: &mut [u8],
        stream: &Range<usize>,
        copy: impl FnOnce(&Buffer),
    ) -> Result<()> {
        let span = self.span(stream)?;
        assert!(self.ascends(stream) && span.end - span.start == image.len() as u64);
        let base = image.as_mut_ptr().wrapping_offset(self.displacement.wrapping_sub(span.start) as isize);
        // SAFETY: only the slice is used, and its bytes lie in the image, which is borrowed until `copy` returns.
        let tiles = unsafe { Buffer::typed(base, stream.end.div_ceil(self.tile.size()), &self.tile) }?;
        copy(&tiles.slice(stream.start, stream.len()));
        Ok(())
    }
}

fn too_far() -> Error {
    Error::new(Class::Arg, "the offset leads outside the first 2^62 bytes of the file")
}
