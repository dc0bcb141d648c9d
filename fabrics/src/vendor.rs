//! Guards the program against the libraries that fabrics load.

use std::{mem, ptr};

/// Sets a variable that a library reads, unless the user has.
pub fn suggest(name: &str, value: &str) {
    if std::env::var_os(name).is_none() {
        // SAFETY: these libraries take settings in no other way. It happens once, while MPI starts, when
        // other MPI libraries change the environment too.
        unsafe { std::env::set_var(name, value) };
    }
}

/// Runs `load`, then undoes its changes to signal handlers. Some vendors' libraries install their own.
/// The threads that they start meanwhile take none of the program's signals.
pub fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    let action = |signal| {
        // SAFETY: an action is plain numbers.
        let mut action: libc::sigaction = unsafe { mem::zeroed() };
        // SAFETY: this only reads.
        (unsafe { libc::sigaction(signal, ptr::null(), &mut action) } == 0).then_some(action)
    };
    let before: Vec<_> =
        (1..=libc::SIGRTMAX()).filter_map(|signal| Some((signal, action(signal)?))).collect();
    let loaded = crate::fork::deaf(load);
    for (signal, old) in before {
        if action(signal)
            .is_some_and(|new| (new.sa_sigaction, new.sa_flags) != (old.sa_sigaction, old.sa_flags))
        {
            // SAFETY: the action is the one that the program had.
            unsafe { libc::sigaction(signal, &old, ptr::null_mut()) };
        }
    }
    loaded
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_handler_set_while_loading_is_taken_back() {
        extern "C" fn intruder(_: libc::c_int) {}
        // SAFETY: the handler does nothing, and nothing else here uses this signal.
        let set = |handler| unsafe { libc::signal(libc::SIGUSR2, handler) };
        set(libc::SIG_IGN);
        super::keeping_signal_handlers(|| set(intruder as *const () as libc::sighandler_t));
        assert_eq!(set(libc::SIG_DFL), libc::SIG_IGN);
    }
}
