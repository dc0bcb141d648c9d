//! Random traffic whose packets are damaged. Messages may be wrong or never come, but nothing may panic or
//! write outside a buffer, and damage that can be seen is a fault that names the sender.

use super::*;

#[test]
fn damaged_packets_cause_no_panic_and_no_stray_write() {
    let seeds = if std::env::var_os("WEFT_TEST_FULL").is_some() { 10_000 } else { 600 };
    let mut faults = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut run = Run { is_garbled: true, ..Run::new(seed) };
        run.sim.garble(10);
        let fault = (0..200).find_map(|_| {
            run.act();
            run.lanes.iter_mut().find_map(|lane| lane.protocol.fault.take())
        });
        if let Some(fault) = fault {
            assert!(fault.to_string().contains("rank "), "{fault}");
            faults += 1;
        }
        for Operation { memory, .. } in run.operations.iter().filter(|op| op.mode.is_none()) {
            let is_gap =
                |at: usize| at % (memory.run + 1) == memory.run || at >= memory.len + memory.len / memory.run;
            assert!(memory.bytes.iter().enumerate().all(|(at, &byte)| byte == GAP || !is_gap(at)));
        }
    }
    assert!(faults > seeds / 4, "only {faults} runs met a fault");
}
