//! The verbs suite, which runs in the soft-RoCE guest with perftest as the machine's limit.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::cases::{Case, Unit};

const MARK: &str = "WEFT_INTERNAL_IN_GUEST";

pub fn is_in_guest() -> bool {
    env::var_os(MARK).is_some()
}

/// Runs this program again in the guest, for the verbs suite alone. Returns its section, summary and success.
pub fn run_in_guest(programs: &Path) -> Result<(String, String, bool)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("the source tree has moved")?;
    let saved = programs.join("verbs.md");
    let _ = fs::remove_file(&saved);
    let mut guest = Command::new(root.join("ci/rxe-guest"));
    guest.envs([(MARK, "1"), ("RXE_MEM", "4G"), ("RXE_TIMEOUT", "3600")]).stdout(Stdio::null());
    guest
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .args(["--suite", "verbs", "--save"])
        .arg(&saved);
    let status = guest.status()?;
    let markdown = fs::read_to_string(saved).with_context(|| format!("the guest ended with {status}"))?;
    let sections = &markdown[markdown.find("## ").unwrap_or(0)..];
    let (section, summary) = sections.split_once("## Summary\n\n").context("the guest saved no summary")?;
    Ok((section.into(), summary.into(), status.success()))
}

/// Seconds per message between two CPUs, from `ib_send_lat` or `ib_write_bw`; none for other kinds of case.
pub fn perftest(case: &Case) -> Result<Option<f64>> {
    let mut request = case.request.as_deref().unwrap_or_default().split(':');
    let (program, bytes, count, column) = match (request.next(), request.next(), case.unit) {
        (Some("latency"), Some(size), _) => match size.parse::<u64>() {
            Ok(bytes @ ..=1000) => ("ib_send_lat", bytes, 5000, 4),
            _ => return Ok(None),
        },
        (Some("bandwidth"), _, Unit::Bandwidth { bytes }) => ("ib_write_bw", bytes, (32 << 20) / bytes, 3),
        _ => return Ok(None),
    };
    let on = |cpu| {
        let mut command = Command::new("taskset");
        command.args(["-c", cpu, program, "-d", "rxe0", "-x", "1", "-F"]);
        command.args(["-s", &bytes.to_string(), "-n", &count.clamp(5, 5000).to_string()]);
        command
    };
    let mut server = on("0").stdout(Stdio::null()).spawn()?;
    let mut tries = 0..50;
    let output = loop {
        sleep(Duration::from_millis(200));
        let output = on("1").arg("127.0.0.1").output()?;
        if output.status.success() {
            break output;
        } else if tries.next().is_none() || server.try_wait()?.is_some() {
            let _ = (server.kill(), server.wait());
            bail!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
    };
    ensure!(server.wait()?.success(), "{program}'s server failed");

    // The row starts with the size. It holds the typical latency in µs, or the mean bandwidth in MiB/s.
    let text = String::from_utf8_lossy(&output.stdout);
    let row = text.lines().find(|line| line.split_whitespace().next() == Some(&bytes.to_string()));
    let figure = row.and_then(|row| row.split_whitespace().nth(column)?.parse::<f64>().ok());
    let figure = figure.with_context(|| format!("{program} printed no result"))?;
    Ok(Some(if program == "ib_send_lat" {
        figure * 1e-6
    } else {
        bytes as f64 / (figure * f64::from(1 << 20))
    }))
}
