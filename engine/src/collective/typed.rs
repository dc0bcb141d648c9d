//! The common collectives, blocking, on slices.

use weft_datatype::Datatype;

use super::{Collective, Op, Predefined, Root};
use crate::{Buffer, Class, Comm, Error, Loan, Plain, Result};

/// For blocking calls only, since the buffer must not outlive the borrow.
pub fn source<T: Plain>(slice: &[T]) -> Buffer {
    // SAFETY: as the callers block, the slice outlives the call.
    unsafe { Buffer::reading(slice) }
}

pub fn target<T: Plain>(slice: &mut [T]) -> Buffer {
    // SAFETY: as above.
    unsafe { Buffer::writing(slice) }
}

/// These are for communicators within one group; [`Collective`] has every call, in every form.
impl Comm {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        Collective::barrier(self)?.run()
    }

    /// Copies the root's `data` into everyone's.
    pub fn broadcast<T: Plain>(&self, data: &mut [T], root: usize) -> Result<()> {
        Collective::broadcast(self, Some(Loan::writing(data)), self.root(root)?)?.run()
    }

    /// Puts everyone's `mine`, in order, in the root's `all`. Elsewhere `all` may be empty.
    pub fn gather<T: Plain>(&self, mine: &[T], all: &mut [T], root: usize) -> Result<()> {
        self.check_blocks(all, mine.len(), root == self.rank())?;
        Collective::gather(self, Some(Loan::reading(mine)), Some(Loan::writing(all)), self.root(root)?)?.run()
    }

    /// Deals the root's `all` out in order. Elsewhere `all` may be empty.
    pub fn scatter<T: Plain>(&self, all: &[T], mine: &mut [T], root: usize) -> Result<()> {
        self.check_blocks(all, mine.len(), root == self.rank())?;
        Collective::scatter(self, Some(Loan::reading(all)), Some(Loan::writing(mine)), self.root(root)?)?
            .run()
    }

    /// Puts everyone's `mine`, in order, in everyone's `all`.
    pub fn allgather<T: Plain>(&self, mine: &[T], all: &mut [T]) -> Result<()> {
        self.check_blocks(all, mine.len(), true)?;
        Collective::allgather(self, Some(Loan::reading(mine)), Loan::writing(all))?.run()
    }

    /// Sends block `i` of `send` to rank `i`, and takes block `i` of `receive` from it.
    pub fn alltoall<T: Plain>(&self, send: &[T], receive: &mut [T]) -> Result<()> {
        self.check_blocks(send, send.len() / self.size(), true)?;
        Collective::alltoall(self, Some(Loan::reading(send)), Loan::writing(receive))?.run()
    }

    /// Combines everyone's `mine`, element by element, into the root's `result`.
    pub fn reduce<T: Plain>(
        &self,
        mine: &[T],
        result: &mut [T],
        operation: Predefined,
        root: usize,
    ) -> Result<()> {
        let (send, receive, datatype) =
            (Some(Loan::reading(mine)), Some(Loan::writing(result)), Datatype::basic(T::BASIC));
        Collective::reduce(self, send, receive, datatype, &Op::from(operation), self.root(root)?)?.run()
    }

    /// Replaces `data` with the combination of everyone's, element by element.
    pub fn allreduce<T: Plain>(&self, data: &mut [T], operation: Predefined) -> Result<()> {
        Collective::allreduce(
            self,
            None,
            Loan::writing(data),
            Datatype::basic(T::BASIC),
            &Op::from(operation),
        )?
        .run()
    }

    /// Replaces `data` with the combination of this rank's and those of the ranks before it.
    pub fn scan<T: Plain>(&self, data: &mut [T], operation: Predefined) -> Result<()> {
        Collective::scan(self, None, Loan::writing(data), Datatype::basic(T::BASIC), &Op::from(operation))?
            .run()
    }

    fn root(&self, root: usize) -> Result<Root> {
        self.require_intra()?;
        Ok(Root::Rank(root.try_into().unwrap_or(u32::MAX)))
    }

    fn check_blocks<T>(&self, all: &[T], block: usize, used: bool) -> Result<()> {
        self.require_intra()?;
        if !used || Some(all.len()) == block.checked_mul(self.size()) {
            return Ok(());
        }
        let text = format!("{} elements are not {} blocks of {block}", all.len(), self.size());
        Err(Error::new(Class::Count, text))
    }
}
