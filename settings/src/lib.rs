//! Weft's environment variables. `weft_settings::DEBUG.get()` reads one; `table.rs` lists them all.

macro_rules! settings {
    ($($name:ident: $type:ty = $default:literal, $meaning:literal;)*) => {
        $(
            #[doc = $meaning]
            pub const $name: crate::Setting<$type> =
                crate::Setting::new(concat!("WEFT_", stringify!($name)), $default, $meaning);
        )*
        pub const ALL: &[crate::Entry] = &[$($name.entry),*];
    };
}

mod foreign;
mod profile;
mod table;
mod value;

use std::marker::PhantomData;

pub use profile::ProfileFiles;
pub use table::*;
pub use value::{Bytes, Pmi, Ports, Value};

/// How the names begin that are Weft's but are no settings: those of its tests and between its processes.
const RESERVED: [&str; 4] = ["WEFT_INTERNAL_", "WEFT_TEST_", "WEFT_PREFIX", "WEFT_OUTSIDE"];

/// Holds the unknown names that `mpiexec` has warned of, with spaces between, so that its ranks do not.
pub const NAMED_ALREADY: &str = "WEFT_INTERNAL_NAMED";

/// A setting of any type.
#[derive(Clone, Copy)]
pub struct Entry {
    pub name: &'static str,
    pub kind: &'static str,
    pub default: &'static str,
    pub meaning: &'static str,
    wanted: &'static str,
    accepts: fn(&str) -> bool,
}

impl Entry {
    /// The variable that sets it, which may be another MPI's, and the value.
    pub fn given(&self) -> Option<(&'static str, String)> {
        let foreign = || foreign::stand_in(self.name).map(|(name, value)| (name, value.into()));
        variable(self.name).map(|value| (self.name, value)).or_else(foreign)
    }
}

pub struct Setting<T> {
    pub entry: Entry,
    value: PhantomData<T>,
}

impl<T: Value> Setting<T> {
    const fn new(name: &'static str, default: &'static str, meaning: &'static str) -> Self {
        let accepts = |text: &str| T::parse(text).is_some();
        let entry = Entry { name, kind: T::KIND, default, meaning, wanted: T::WANTED, accepts };
        Self { entry, value: PhantomData }
    }

    /// Searches the environment, so keep the result. A bad value, which [`check`] refuses, gives the default.
    pub fn get(&self) -> T {
        let given = self.entry.given().and_then(|(_, text)| T::parse(&text));
        given.or_else(|| T::parse(self.entry.default)).expect("a test parses every default")
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// Names the first setting that has a bad value.
pub fn check() -> Result<(), String> {
    ALL.iter().try_for_each(|entry| match variable(entry.name) {
        Some(text) if !(entry.accepts)(&text) => {
            Err(format!("{} is {text:?}, which is not {}", entry.name, entry.wanted))
        }
        _ => Ok(()),
    })
}

/// The variables that look like settings but are none, in order, less those that have been named already.
pub fn unknown_names() -> Vec<String> {
    let named = variable(NAMED_ALREADY).unwrap_or_default();
    let mut names: Vec<_> = std::env::vars_os()
        .filter(|(name, _)| {
            name.as_encoded_bytes().get(..5).is_some_and(|it| it.eq_ignore_ascii_case(b"WEFT_"))
        })
        .map(|(name, _)| name.to_string_lossy().into_owned())
        .filter(|name| ALL.iter().all(|entry| entry.name != name))
        .filter(|name| !RESERVED.iter().any(|start| name.starts_with(start)))
        .filter(|name| !named.split(' ').any(|known| known == name))
        .collect();
    names.sort();
    names
}

/// What to say of one of [`unknown_names`].
pub fn warning(name: &str) -> String {
    let upper = name.to_ascii_uppercase();
    let distances = ALL.iter().map(|entry| (strsim::osa_distance(&upper, entry.name), entry.name));
    match distances.min().filter(|(distance, known)| distance * 3 <= known.len() - "WEFT_".len()) {
        Some((_, known)) => format!("warning: {name} is not a setting. Did you mean {known}?"),
        None => format!("warning: {name} is not a setting. `weft info` lists them"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_a_good_value() {
        for entry in ALL {
            assert!((entry.accepts)(entry.default), "{}", entry.name);
        }
    }

    #[test]
    fn the_manual_has_the_same_table() {
        let row = |Entry { name, kind, default, meaning, .. }: &Entry| {
            format!("| `{name}` | {kind} | {default} | {meaning} |")
        };
        let ours = Vec::from_iter(ALL.iter().map(row)).join("\n");
        let manual =
            include_str!("../../docs/settings.md").lines().filter(|line| line.starts_with("| `WEFT_"));
        assert!(
            Vec::from_iter(manual).join("\n") == ours,
            "docs/settings.md should have these rows:\n{ours}"
        );
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        for name in ["WEFT_FABRIC", "WEFT_FABIRCS", "weft_fabrics"] {
            assert!(warning(name).ends_with("Did you mean WEFT_FABRICS?"), "{name}");
        }
        assert!(warning("WEFT_XYZZY").ends_with("lists them"));
    }
}
