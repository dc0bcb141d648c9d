//! MPI's error classes, and errors that explain themselves.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kinds of error that the MPI standard names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Abi,
    Access,
    Amode,
    Arg,
    Assert,
    BadFile,
    Base,
    Buffer,
    Comm,
    Conversion,
    Count,
    Dims,
    Disp,
    DupDatarep,
    Errhandler,
    File,
    FileExists,
    FileInUse,
    Group,
    InStatus,
    Info,
    InfoKey,
    InfoNoKey,
    InfoValue,
    Intern,
    Io,
    Keyval,
    Locktype,
    Name,
    NoMem,
    NoSpace,
    NoSuchFile,
    NotSame,
    Op,
    Other,
    Pending,
    Port,
    Quota,
    Rank,
    ReadOnly,
    Request,
    RmaAttach,
    RmaFlavor,
    RmaRange,
    RmaShared,
    RmaSync,
    Root,
    Service,
    Session,
    Size,
    Spawn,
    Tag,
    Topology,
    Truncate,
    Type,
    Unknown,
    UnsupportedDatarep,
    UnsupportedOperation,
    ValueTooLarge,
    Win,
}

/// One pointer wide, so that a result comes back in registers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Box<(Class, String)>);

impl Error {
    #[cold]
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self(Box::new((class, message.into())))
    }

    pub fn class(&self) -> Class {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

impl From<weft_datatype::Error> for Error {
    #[cold]
    fn from(error: weft_datatype::Error) -> Self {
        let class = match error {
            weft_datatype::Error::Overflow => Class::Count,
            weft_datatype::Error::TooDeep => Class::Type,
            weft_datatype::Error::Argument(_) => Class::Arg,
            weft_datatype::Error::Conversion { .. } => Class::Conversion,
        };
        Self::new(class, error.to_string())
    }
}

impl From<weft_fabrics::Fault> for Error {
    fn from(fault: weft_fabrics::Fault) -> Self {
        Self::new(Class::Other, fault.to_string())
    }
}
