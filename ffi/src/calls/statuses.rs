//! Reading and writing the parts of a status.

use crate::abi::RawStatus;
use crate::argument::Numbers;
use crate::failure::Outcome;
use crate::status::{ERROR, SOURCE, TAG};
use crate::{Abi, Arg, Calls};
use weft::Class;
use weft_datatype::Datatype;

impl<A: Abi> Calls<A> {
    pub fn get_count(status: A::Status, datatype: &Datatype) -> Outcome<Option<usize>> {
        let (bytes, size) = (status.outcome().0, datatype.size());
        Ok(bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
    }

    pub fn get_elements(status: A::Status, datatype: &Datatype) -> Outcome<Option<usize>> {
        Ok(datatype.elements(status.outcome().0))
    }

    pub fn test_cancelled(status: A::Status) -> Outcome<bool> {
        Ok(status.outcome().1)
    }

    pub fn status_get_source(mut status: A::Status) -> Outcome<i32> {
        Ok(status.envelope()[SOURCE])
    }

    pub fn status_get_tag(mut status: A::Status) -> Outcome<i32> {
        Ok(status.envelope()[TAG])
    }

    pub fn status_get_error(mut status: A::Status) -> Outcome<i32> {
        Ok(status.envelope()[ERROR])
    }

    pub fn status_set_source(status: &mut A::Status, source: Arg<i32>) -> Outcome {
        status.envelope()[SOURCE] = source.value;
        Ok(())
    }

    pub fn status_set_tag(status: &mut A::Status, tag: Arg<i32>) -> Outcome {
        status.envelope()[TAG] = tag.value;
        Ok(())
    }

    pub fn status_set_error(status: &mut A::Status, error: Arg<i32>) -> Outcome {
        status.envelope()[ERROR] = error.value;
        Ok(())
    }

    pub fn status_set_cancelled(status: &mut A::Status, cancelled: bool) -> Outcome {
        status.set_outcome(status.outcome().0, cancelled);
        Ok(())
    }

    pub fn status_set_elements(status: &mut A::Status, datatype: &Datatype, count: usize) -> Outcome {
        let bytes = datatype.bytes_of_elements(count).filter(|&bytes| bytes <= isize::MAX as usize);
        let refuse =
            || Arg::new(&"count", count).refuse(Class::Count, "no message has so many of these elements");
        status.set_outcome(bytes.ok_or_else(refuse)?, status.outcome().1);
        Ok(())
    }

    pub fn status_c2f(mut status: A::Status, fortran: Numbers) -> Outcome {
        fortran.write(status.words().iter().map(|&word| word.into()))
    }

    /// Between the forms of `mpi_f08` and of C, which are laid out alike.
    pub fn status_copy(status: A::Status, copy: &mut A::Status) -> Outcome {
        *copy = status;
        Ok(())
    }

    pub fn status_f2c(fortran: Numbers, status: &mut A::Status) -> Outcome {
        let words = fortran.ints(A::F_STATUS_SIZE as usize)?;
        status.words().copy_from_slice(&words);
        Ok(())
    }
}
