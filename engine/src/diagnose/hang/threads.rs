//! What the kernel says of this process's threads.

use std::fs;

use rustix::thread::Pid;

#[derive(PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Others {
    None,
    Idle,
    Busy,
}

/// The threads that are neither Weft's nor among `sleepers`.
pub(super) fn others(sleepers: &[Pid]) -> Others {
    let Ok(tasks) = fs::read_dir("/proc/self/task") else { return Others::Idle };
    let kind = |task: std::io::Result<fs::DirEntry>| {
        let status = fs::read(task.ok()?.path().join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        // The last is the id in the thread's own namespace, which need not be that of `/proc`.
        let id = field(&status, "NSpid:")?.split_whitespace().last()?.parse().ok().and_then(Pid::from_raw)?;
        let is_wefts =
            ["weft-progress", "weft-watch", "weft-events", "weft-file", "weft-node", "weft-unmaps"]
                .contains(&field(&status, "Name:")?);
        Some(match field(&status, "State:")?.chars().next()? {
            _ if is_wefts || sleepers.contains(&id) => Others::None,
            'Z' | 'X' => Others::None,
            'R' | 'D' => Others::Busy,
            _ => Others::Idle,
        })
    };
    tasks.map(|task| kind(task).unwrap_or(Others::Idle)).max().unwrap_or(Others::Idle)
}

pub(super) fn is_traced() -> bool {
    let status = fs::read("/proc/self/status").unwrap_or_default();
    field(&String::from_utf8_lossy(&status), "TracerPid:").is_some_and(|tracer| tracer != "0")
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}
