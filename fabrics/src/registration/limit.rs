//! The locked-memory limit, which queues and registered memory count against.

use std::io;

use rustix::process::{Resource, Rlimit};

/// In bytes; `None` if there is none.
pub fn locked_limit() -> Option<u64> {
    rustix::process::getrlimit(Resource::Memlock).current
}

/// The soft limit is often tiny, though a process may raise it to the hard one.
pub fn raise_locked_limit() {
    let limit = rustix::process::getrlimit(Resource::Memlock);
    _ = rustix::process::setrlimit(Resource::Memlock, Rlimit { current: limit.maximum, ..limit });
}

/// Words for a failure to make something, with the limit if that may be the cause.
pub fn explain(error: &io::Error) -> String {
    match (error.raw_os_error(), locked_limit()) {
        (Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN), Some(limit)) => format!(
            "{error}; the locked-memory limit is {} KiB: raise it with `ulimit -l unlimited`, \
             or with memlock in /etc/security/limits.conf",
            limit >> 10
        ),
        _ => error.to_string(),
    }
}
