//! `WEFT_DEBUG=3`: a line as each call begins, and another as it ends.

use super::{Argument, Call};
use crate::abi::Abi;
use crate::runtime;
use std::ffi::c_int;
use std::io::Write;
use std::sync::LazyLock;
use weft::diagnose::caller;

#[inline]
pub(super) fn is_wanted() -> bool {
    static WANTED: LazyLock<bool> = LazyLock::new(|| weft_settings::DEBUG.get() >= 3);
    *WANTED
}

#[cold]
pub(super) fn around<A: Abi>(call: &Call<A>, body: &mut dyn FnMut() -> c_int) -> c_int {
    let (name, place) = (call.function.name, caller::place(call.caller()));
    let arguments = Vec::from_iter(call.arguments().filter_map(describe)).join(", ");
    say(&format!("calls {name}({arguments}) {place}"));
    let code = body();
    say(&if code == A::SUCCESS { format!("ends {name}") } else { format!("ends {name} with error {code}") });
    code
}

fn say(text: &str) {
    let rank = runtime::world_rank().map_or("a starting rank".into(), |rank| format!("rank {rank}"));
    // A closed standard error is no reason to fail.
    _ = std::io::stderr().write_all(format!("weft: {rank} {text}\n").as_bytes());
}

fn describe<A: Abi>(argument: Argument<A>) -> Option<String> {
    let rank = |rank| match rank {
        weft::ANY_SOURCE => "any".into(),
        weft::PROC_NULL => "none".into(),
        rank => rank.to_string(),
    };
    Some(match argument {
        Argument::Sent(data) | Argument::Received(data) | Argument::Broadcast(data) => data.describe()?,
        Argument::Operands(operands) => operands.send.describe()?,
        Argument::Dest(dest) => format!("dest {}", rank(dest)),
        Argument::Source(source) => format!("source {}", rank(source)),
        Argument::Target(place) => format!("target {}", rank(place.rank)),
        Argument::Tag(weft::ANY_TAG) => "tag any".into(),
        Argument::Tag(tag) => format!("tag {tag}"),
        Argument::Root(root) => format!("root {}", root.value),
        Argument::Comm(comm) => comm.describe(),
        _ => return None,
    })
}
