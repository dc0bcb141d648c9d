//! MPI's error classes: their numbers, and what `MPI_Error_string` says of each.

use crate::abi::Abi;
use weft::Class;

macro_rules! classes {
    ($($constant:ident $(= $class:ident)?, $text:literal;)*) => {
        pub(crate) fn number<A: Abi>(class: Class) -> i32 {
            match class {
                $($(Class::$class => A::$constant,)?)*
            }
        }

        /// `None` if `class` is no predefined class.
        pub(crate) fn text<A: Abi>(class: i32) -> Option<&'static str> {
            [$((A::$constant, $text)),*].iter().find(|(number, _)| *number == class).map(|&(_, text)| text)
        }
    };
}

classes! {
    SUCCESS, "no error";
    ERR_BUFFER = Buffer, "invalid buffer";
    ERR_COUNT = Count, "invalid count";
    ERR_TYPE = Type, "invalid datatype";
    ERR_TAG = Tag, "invalid tag";
    ERR_COMM = Comm, "invalid communicator";
    ERR_RANK = Rank, "invalid rank";
    ERR_ROOT = Root, "invalid root";
    ERR_GROUP = Group, "invalid group";
    ERR_OP = Op, "invalid operation";
    ERR_TOPOLOGY = Topology, "invalid topology";
    ERR_DIMS = Dims, "invalid dimensions";
    ERR_ARG = Arg, "invalid argument";
    ERR_UNKNOWN = Unknown, "unknown error";
    ERR_TRUNCATE = Truncate, "the message is longer than the receive buffer";
    ERR_OTHER = Other, "an error of no other class";
    ERR_INTERN = Intern, "a fault inside Weft";
    ERR_IN_STATUS = InStatus, "a request failed; its status has the error";
    ERR_PENDING = Pending, "the request has not completed";
    ERR_REQUEST = Request, "invalid request";
    ERR_INFO = Info, "invalid info object";
    ERR_INFO_KEY = InfoKey, "invalid info key";
    ERR_INFO_VALUE = InfoValue, "invalid info value";
    ERR_INFO_NOKEY = InfoNoKey, "no such info key";
    ERR_NO_MEM = NoMem, "out of memory";
    ERR_NOT_SAME = NotSame, "ranks disagree on the arguments of a collective";
    ERR_BASE = Base, "invalid base address";
    ERR_KEYVAL = Keyval, "invalid attribute key";
    ERR_SIZE = Size, "invalid size";
    ERR_VALUE_TOO_LARGE = ValueTooLarge, "a value is too large to store";
    ERR_ERRHANDLER = Errhandler, "invalid error handler";
    ERR_UNSUPPORTED_DATAREP = UnsupportedDatarep, "unsupported data representation";
    ERR_UNSUPPORTED_OPERATION = UnsupportedOperation, "unsupported operation";
    ERR_ACCESS = Access, "permission denied";
    ERR_AMODE = Amode, "invalid file access mode";
    ERR_BAD_FILE = BadFile, "invalid file name";
    ERR_CONVERSION = Conversion, "a value cannot be converted";
    ERR_DUP_DATAREP = DupDatarep, "the data representation is already registered";
    ERR_FILE_EXISTS = FileExists, "the file exists";
    ERR_FILE_IN_USE = FileInUse, "the file is in use";
    ERR_FILE = File, "invalid file";
    ERR_IO = Io, "input or output failed";
    ERR_NO_SPACE = NoSpace, "no space left";
    ERR_NO_SUCH_FILE = NoSuchFile, "no such file";
    ERR_QUOTA = Quota, "quota exceeded";
    ERR_READ_ONLY = ReadOnly, "the file is read-only";
    ERR_NAME = Name, "no such service name";
    ERR_PORT = Port, "invalid port name";
    ERR_SERVICE = Service, "invalid service name";
    ERR_SPAWN = Spawn, "processes could not be started";
    ERR_WIN = Win, "invalid window";
    ERR_LOCKTYPE = Locktype, "invalid lock type";
    ERR_DISP = Disp, "invalid displacement";
    ERR_ASSERT = Assert, "invalid assertion";
    ERR_RMA_CONFLICT, "conflicting accesses to a window";
    ERR_RMA_SYNC = RmaSync, "wrong synchronisation of a window";
    ERR_RMA_RANGE = RmaRange, "an access lies outside the window";
    ERR_RMA_ATTACH = RmaAttach, "the memory cannot be attached";
    ERR_RMA_SHARED = RmaShared, "the memory cannot be shared";
    ERR_RMA_FLAVOR = RmaFlavor, "the wrong flavour of window";
    ERR_SESSION = Session, "invalid session";
    ERR_PROC_ABORTED, "a peer aborted";
    ERR_ABI = Abi, "an error in the use of the ABI";
    T_ERR_CANNOT_INIT, "the tool interface cannot be initialised";
    T_ERR_NOT_ACCESSIBLE, "the variable cannot be reached now";
    T_ERR_NOT_INITIALIZED, "the tool interface is not initialised";
    T_ERR_NOT_SUPPORTED, "the tool interface does not support that";
    T_ERR_MEMORY, "the tool interface is out of memory";
    T_ERR_INVALID, "invalid use of the tool interface";
    T_ERR_INVALID_INDEX, "nothing has that index";
    T_ERR_INVALID_ITEM, "no item has that index";
    T_ERR_INVALID_SESSION, "invalid tool session";
    T_ERR_INVALID_HANDLE, "invalid tool handle";
    T_ERR_INVALID_NAME, "nothing has that name";
    T_ERR_OUT_OF_HANDLES, "no more tool handles can be made";
    T_ERR_OUT_OF_SESSIONS, "no more tool sessions can be made";
    T_ERR_CVAR_SET_NOT_NOW, "the variable cannot be set now";
    T_ERR_CVAR_SET_NEVER, "the variable cannot be set";
    T_ERR_PVAR_NO_WRITE, "the variable cannot be written or reset";
    T_ERR_PVAR_NO_STARTSTOP, "the variable cannot be started or stopped";
    T_ERR_PVAR_NO_ATOMIC, "the variable cannot be read and reset at once";
}
