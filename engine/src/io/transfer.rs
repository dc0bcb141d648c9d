//! The calls that move data, which differ in where they start, who takes part and when they return.

use weft_datatype::Datatype;

use super::Direction::{self, Read, Write};
use super::access::Access;
use super::{Data, File};
use crate::collective::target;
use crate::{Buffer, Class, Error, Plain, Predefined, Request, Result, Status};

/// An independent access up to this size is done sooner than another thread could be woken for it.
const AT_ONCE: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    At(u64),
    /// At this rank's pointer, which moves on.
    Own,
    /// At the shared pointer, which moves on. In a collective call the ranks follow each other in order.
    Shared,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Company {
    Alone,
    Together,
}

impl File {
    /// Returns how many elements there were before the end of the file.
    pub fn read<T: Plain>(&self, position: Position, company: Company, elements: &mut [T]) -> Result<usize> {
        // SAFETY: the slice is borrowed until the access is over.
        let data =
            unsafe { Data::new(elements.as_mut_ptr().cast(), elements.len(), Datatype::basic(T::BASIC)) }?;
        self.transfer(Read, position, company, &data).map(|bytes| bytes / size_of::<T>())
    }

    pub fn write<T: Plain>(&self, position: Position, company: Company, elements: &[T]) -> Result<()> {
        // SAFETY: the slice is borrowed until the access is over, and only read.
        let data = unsafe { Data::new(elements.as_ptr().cast(), elements.len(), Datatype::basic(T::BASIC)) }?;
        self.transfer(Write, position, company, &data).map(drop)
    }

    /// Returns how many bytes of memory were read or written.
    pub fn transfer(
        &self,
        direction: Direction,
        position: Position,
        company: Company,
        data: &Data,
    ) -> Result<usize> {
        let view = self.view();
        let Some(conversion) = &view.representation.conversion else {
            return self.run(direction, position, company, Ok(data.buffer().clone()));
        };
        let mut stored = Vec::new();
        let prepared = (|| {
            let len = view.representation.stored(data.datatype())?.size_of(data.count())?;
            stored
                .try_reserve_exact(len)
                .map_err(|_| Error::new(Class::NoMem, format!("cannot convert {len} bytes")))?;
            stored.resize(len, 0);
            if direction == Write { conversion.encode(data, &mut stored) } else { Ok(()) }
        })();
        let moved = self.run(direction, position, company, prepared.map(|()| target(&mut stored)))?;
        if direction == Write { Ok(data.buffer().len()) } else { conversion.decode(data, &stored[..moved]) }
    }

    /// The nonblocking form. It waits for no other rank, except in a collective call at the shared pointer.
    pub fn start(
        &self,
        direction: Direction,
        position: Position,
        company: Company,
        data: &Data,
    ) -> Result<Request> {
        // A conversion may be the program's code, which only the program's threads may run.
        let converts = self.view().representation.conversion.is_some();
        if converts || company == Company::Alone && data.buffer().len() <= AT_ONCE {
            let ordered = position == Position::Shared && company == Company::Together;
            let bytes =
                self.transfer(direction, position, if ordered { company } else { Company::Alone }, data)?;
            return self.comm().engine().lock().finished(Status { bytes, ..Status::EMPTY });
        }
        let (access, checked) = self.prepare(direction, position, company, Ok(data.buffer().clone()))?;
        let request = self.workers[company as usize].start(self.comm(), move || access.run(company))?;
        checked.map(|()| request).or_else(|error| self.comm().engine().free(request).and(Err(error)))
    }

    fn run(
        &self,
        direction: Direction,
        position: Position,
        company: Company,
        buffer: Result<Buffer>,
    ) -> Result<usize> {
        if company == Company::Together {
            self.workers[company as usize].drain(self.comm().engine());
        }
        let (access, checked) = self.prepare(direction, position, company, buffer)?;
        checked.and(access.run(company))
    }

    /// Moves the pointer. If this rank's call is wrong, the access is empty: the others still need it to take part.
    fn prepare(
        &self,
        direction: Direction,
        position: Position,
        company: Company,
        buffer: Result<Buffer>,
    ) -> Result<(Access, Result<()>)> {
        let rules = self.state.lock().rules.clone();
        let view = &rules.view;
        let buffer = buffer.and_then(|buffer| {
            if direction == Read { self.require_readable() } else { self.require_writable() }?;
            if position != Position::Shared {
                self.require_random_access()?;
            }
            let problem = match buffer.len() {
                len if !len.is_multiple_of(view.unit) => {
                    format!("{len} bytes are not a whole number of etypes of {}", view.unit)
                }
                1.. if view.is_empty() && direction == Write => {
                    "the view's filetype has no room for data".into()
                }
                _ => return Ok(if view.is_empty() { Buffer::EMPTY } else { buffer }),
            };
            Err(Error::new(Class::Type, problem))
        });
        let etypes = buffer.as_ref().map_or(0, |buffer| buffer.len() / view.unit) as u64;
        let offset = match (position, company) {
            (Position::At(offset), _) => offset,
            (Position::Own, _) => {
                let pointer = &mut self.state.lock().pointer;
                std::mem::replace(pointer, pointer.saturating_add(etypes))
            }
            (Position::Shared, Company::Alone) => self.shared.advance(etypes)?,
            (Position::Shared, Company::Together) => self.take_turn(etypes)?,
        };
        let placed = buffer.and_then(|buffer| {
            let start = view.stream_offset(offset)?;
            let stream = start..start + buffer.len();
            Ok((if buffer.is_empty() { 0..0 } else { view.span(&stream)? }, stream, buffer))
        });
        let checked = placed.as_ref().map(drop).map_err(Error::clone);
        let (span, stream, buffer) = placed.unwrap_or((0..0, 0..0, Buffer::EMPTY));
        Ok((Access { site: self.site.clone(), rules, direction, buffer, stream, span }, checked))
    }

    /// Collective. Moves the shared pointer past every rank's etypes, and returns where this rank's begin.
    fn take_turn(&self, etypes: u64) -> Result<u64> {
        let (comm, mut through_here) = (self.comm(), [etypes]);
        self.workers[Company::Together as usize].drain(comm.engine());
        comm.scan(&mut through_here, Predefined::Sum)?;
        let last = comm.size() - 1;
        let mut start = [if comm.rank() == last { self.shared.advance(through_here[0])? } else { 0 }];
        comm.broadcast(&mut start, last)?;
        Ok(start[0].saturating_add(through_here[0].wrapping_sub(etypes)))
    }
}

impl Access {
    fn run(&self, company: Company) -> Result<usize> {
        if company == Company::Alone { self.run_alone() } else { self.run_together() }
    }
}
